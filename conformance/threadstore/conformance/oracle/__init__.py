"""Decides whether replies are allowed by the contract. It is pure: it never calls, sleeps or retries."""
