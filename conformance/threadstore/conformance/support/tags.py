"""The random tags that mark every key the kit creates."""

import secrets
import string

TAG_LENGTH = 10


def generate_tag() -> str:
    """Return a unique random tag. It is unseeded, so that runs with the same seed can share a database."""
    return "".join(secrets.choice(string.ascii_lowercase) for _ in range(TAG_LENGTH))


def make_scope_key(tag: str, name: str = "a") -> str:
    """Return a scope key that contains `tag`, which identifies the scope as the kit's."""
    return f"ts-{tag}-{name}"
