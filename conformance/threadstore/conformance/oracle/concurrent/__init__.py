"""Checks a history of overlapping calls for linearizability, without a search."""
