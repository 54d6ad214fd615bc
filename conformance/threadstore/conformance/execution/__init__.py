"""Calls a provider: its instances, the context of a job, checked sessions, and the deletion of threads."""
