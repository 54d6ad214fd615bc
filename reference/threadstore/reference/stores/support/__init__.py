"""Utilities for several backends: in-memory indexes, lock timeouts, fork safety and driver errors."""
