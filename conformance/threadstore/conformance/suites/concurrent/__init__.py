"""The concurrent suite: races, cancellations and process kills."""
