"""A whole run: its plan, its jobs, its worker processes and its verdict."""
