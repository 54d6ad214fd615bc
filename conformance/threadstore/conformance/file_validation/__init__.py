"""The published JSON Schemas, and checks of exported records against the same definitions."""
