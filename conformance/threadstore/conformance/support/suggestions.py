"""Suggests a correction for a mistyped name."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggest_name(unknown_name: str, known_names: Iterable[str]) -> str:
    """Return a `; did you mean ...?` suffix for an error message, or "" if no name is similar."""
    matches = get_close_matches(
        unknown_name, [name for name in known_names if not name.startswith("_")], n=1, cutoff=0.7
    )
    return f"; did you mean {matches[0]}?" if matches else ""
