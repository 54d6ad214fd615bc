"""Mutants whose bug appears without overlapping calls, one module per area."""
