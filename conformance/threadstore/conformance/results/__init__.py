"""The data types of a run's results: findings, diffs and the report."""
