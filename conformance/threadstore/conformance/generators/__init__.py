"""Produces the ids, values, records and commits that the suites send."""
