"""Renders reports for users and CI systems. Each format is a module, imported only when it is needed."""
