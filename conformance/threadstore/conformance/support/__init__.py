"""Utilities that are independent of the contract: errors, text, redaction, files, signals and timeouts."""
