"""The three sources of checks: directed cases, generated histories, and concurrent workloads."""
