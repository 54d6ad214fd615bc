"""The page tokens that a provider has issued."""

from dataclasses import dataclass
from typing import Any

from threadstore.conformance.oracle.steps import Token
from threadstore.conformance.rules import Rule
from threadstore.reference.model import Rejection


@dataclass(frozen=True, slots=True)
class IssuedToken:
    """A `nextToken`, and the query that it continues."""

    text: str
    binding: tuple[str, ...]
    limit: int
    cursor: Any
    """The point at which the token resumes. Its type depends on the check that registered the token."""


class TokenRegistry:
    """The tokens of one script, by slot (a family, or "list") and by the label of the step that got them."""

    def __init__(self) -> None:
        self._tokens: dict[str, dict[int, IssuedToken]] = {}

    def add_token(self, label: int, slot: str, token: IssuedToken) -> None:
        """Record the token that the step with `label` got."""
        self._tokens.setdefault(slot, {})[label] = token

    def resolve_reference(self, reference: object) -> IssuedToken | None:
        """Return the token for a `Token` reference, or the slot's latest one if its step was removed."""
        if not isinstance(reference, Token) or not (by_label := self._tokens.get(reference.slot)):
            return None
        return by_label.get(reference.label) or next(reversed(by_label.values()))

    def get_reference(self, label: int, slot: str) -> Token | None:
        """Return a reference to the token that the step with `label` got, if it got one."""
        return Token(label, slot) if label in self._tokens.get(slot, ()) else None

    def find_reference(self, text: str, slot: str) -> Token | None:
        """Return a reference to the latest token with this text, if there is one."""
        by_label = self._tokens.get(slot, {})
        return next(
            (Token(label, slot) for label in reversed(by_label) if by_label[label].text == text), None
        )

    def clear(self) -> None:
        """Remove every token."""
        self._tokens.clear()


def check_token_binding(token: IssuedToken | None, binding: tuple[str, ...], rule: Rule) -> list[Rejection]:
    """Return a rejection unless `token` was issued for a query with this binding."""
    if token is None:
        return [Rejection("invalid_token", rule, "the provider never issued that token")]
    if token.binding != binding:
        return [Rejection("invalid_token", rule, "the token was issued for another query")]
    return []
