"""Converts a driver's error to one line with passwords redacted."""

import re
from urllib.parse import unquote

from threadstore.schemas import StoreError

_MAX_REASON_LENGTH = 300
"""Trades detail against the length of the one-line message."""


def make_server_error(server: str, url: str, error: Exception | str) -> StoreError:
    """Build the `unavailable` error from the first line of `error`, with the password in `url` redacted."""
    reason = str(error)
    for secret in sorted(_find_secrets(url), key=len, reverse=True):
        reason = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", "***", reason)
    return StoreError("unavailable", f"{server}: {reason.strip().partition('\n')[0][:_MAX_REASON_LENGTH]}")


def _find_secrets(url: str) -> set[str]:
    # A driver splits a password with an unescaped delimiter, and quotes the pieces as host, port or path.
    passwords = re.findall(r"://[^:]*:(.*)@", url, re.DOTALL) + re.findall(r"(?i)password=([^&]*)", url)
    pieces = {piece for password in passwords for piece in (password, *re.split(r"[@/:?#,&=\s]", password))}
    return {variant for piece in pieces for variant in (piece, unquote(piece), piece.lower()) if variant}
