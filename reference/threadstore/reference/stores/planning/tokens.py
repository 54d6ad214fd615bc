"""Page tokens: a sort key, and a digest that binds it to one query. They are not secrets or credentials."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from hashlib import blake2b

import orjson

from threadstore.schemas import StoreError

_DIGEST_BYTES = 12
"""Trades token length against the chance that another query's token is accepted."""
_MAX_TOKEN_LENGTH = 2000
"""Bounds the cost of decoding. Every issued token is far shorter."""


def make_token(query: object, sort_key: str) -> str:
    """Return the token for `sort_key`. `query` is any JSON value that identifies the query."""
    digest = blake2b(orjson.dumps([query, sort_key]), digest_size=_DIGEST_BYTES).digest()
    return urlsafe_b64encode(digest + sort_key.encode()).decode().rstrip("=")


def parse_token(query: object, token: str) -> str:
    """Return the sort key in `token`. Raise `invalid_token` unless it was issued for `query`."""
    try:
        sort_key = urlsafe_b64decode(token[:_MAX_TOKEN_LENGTH] + "==")[_DIGEST_BYTES:].decode()
    except ValueError:
        raise make_invalid_token_error() from None
    # The digest is unkeyed, so a matching one does not prove that the sort key is well formed.
    if token != make_token(query, sort_key) or not sort_key.isascii() or not sort_key.isprintable():
        raise make_invalid_token_error()
    return sort_key


def make_invalid_token_error() -> StoreError:
    """Build the error for a token that is malformed or belongs to another query."""
    return StoreError("invalid_token", "the token was not issued for this query")
