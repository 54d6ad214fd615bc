"""Masks credentials in text. It is applied only where output is written, and every pattern is linear."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.text import format_terminal_text, shorten_lines

MASK = "***"

_CONSTANT_FIELDS = frozenset({
    "basis", "blame", "code", "date", "error", "failures", "grows", "id", "job", "kind", "kit", "machine",
    "only", "op", "profile", "required", "rule", "scenario", "status", "tag", "unclaimed", "verdict",
})  # fmt: skip
"""The kit writes these itself, and a password such as `pass` must not corrupt them."""
_VALUE_FIELDS = frozenset({"request", "result", "diff", "steps"})
"""These hold only what the kit sent, which a replay needs unchanged. `ForeignDataMask` ensures that."""

# These names hold a credential even in prose such as `password: x`.
_CREDENTIAL_NAME = (
    r"pass(?:word|wd|phrase)|secret|(?:auth|access|api|refresh|security|session)[_-]?token"
    r"|(?:access|account|api|encryption|master|private|secret|service)[_-]?key"
)
# These also occur in error messages (`invalid_token: ...`), so they need `=` or a quoted value.
_AMBIGUOUS_NAME = r"token|credentials?|signature|(?:(?<![a-z])|(?-i:(?=[A-Z])))(?:pass|pwd|pw|sig|auth)"
_ANY_NAME = f"{_CREDENTIAL_NAME}|{_AMBIGUOUS_NAME}"
_QUOTED_VALUE = r"""'[^'\n]{1,4096}+'|"[^"\s,:}\]][^"\n]{0,4096}+\""""
_BARE_VALUE = r"""[^\s&;'"]++"""

# In each pattern, group 1 is kept and group 2 is the credential.
# The password extends to the last @, because users paste passwords with an unescaped @ or /.
_URL_PASSWORD = re.compile(r'(://(?!\[)[^\s:/"]*+:)(?!\d{1,5}/)((?:(?!://)[^\s"])+)(?=@)')
_CREDENTIAL_PATTERNS = (
    _URL_PASSWORD,
    re.compile(r"(://)([\w.~%+=-]{20,}+)(?=@)"),  # a token as the URL's user name
    re.compile(r"((?<![\w-])[\w-]++:)([^\s:]{1,256})(?=@(?:tcp|unix)\()"),  # a Go DSN
    re.compile(r"""(authorization["']? ?[:=] ?["']?(?:[a-z]++ )?|\bbearer )([\w.~+/=-]{8,}+)""", re.I),
    re.compile(rf"""((?:{_ANY_NAME})\\?["']? ?[:=] ?b?)({_QUOTED_VALUE})""", re.I),
    re.compile(rf"""((?:{_ANY_NAME})\\": ?\\")([^"\\]++)""", re.I),  # JSON inside a JSON string
    re.compile(rf"((?:{_ANY_NAME})=|(?:{_CREDENTIAL_NAME})(?:: | = ))({_BARE_VALUE})", re.I),
    re.compile(r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)([^-]++)"),
)
_URL_USER_NAME = re.compile(r"://(?!\[)[^:/]*+:")
# The name of an option or an environment variable.
_CREDENTIAL_VARIABLE = re.compile(rf"(?:{_ANY_NAME})$|password|secret", re.I)
_KEY_VARIABLE = re.compile(r"[_-]key$", re.I)
_NON_SECRET_VALUE = re.compile(r"\d{0,5}|true|false|none|null|yes|no|on|off", re.I)
_WHOLE_WORD = "(?<![A-Za-z0-9]){}(?![A-Za-z0-9])"

_MIN_SUBSTRING_LENGTH = 10
"""A shorter credential is masked only as a whole word, because it may occur inside other words."""
_MIN_FRAGMENT_LENGTH = 4
"""Masking a shorter environment value or password fragment would make messages unreadable."""
_MAX_LEARNED_COUNT = 20
"""Bounds the cost of redacting text that is full of credential-like values."""


class Redactor:
    """Masks values that look like credentials, and known credentials wherever they occur.

    A credential is known if it is in `target_arguments` or `environment`, or was recognised in earlier text.
    """

    def __init__(
        self, target_arguments: Iterable[str] = (), environment: Mapping[str, str] | None = None
    ) -> None:
        words = [word for argument in target_arguments for word in _split_argument(argument)]
        credentials = {*_find_in_arguments(words), *_find_in_environment(os.environ)}
        credentials.update(_find_in_environment(environment or {}))
        self._url_passwords = sorted(filter(None, map(_get_url_password, words)), key=len, reverse=True)
        # In postgres://postgres:postgres@db, masking the scheme and the user would reveal the password.
        self._public_text = " ".join(self._mask_patterns(word) for word in words if "://" in word)
        self._known_pattern: re.Pattern[str] | None = None
        self._variants: set[str] = set()
        self._learned_credentials: set[str] = set()
        self._add_credentials(credentials)

    def __call__(self, text: str) -> str:
        self.learn_credentials(text)
        if self._known_pattern:
            text = self._known_pattern.sub(MASK, text)
        return self._mask_patterns(text)

    def learn_credentials(self, text: str) -> None:
        """Remember the credentials in `text`, so that they are also masked where they appear unlabelled."""
        for credential in islice(_find_in_text(text), _MAX_LEARNED_COUNT):
            # A word, or source code in a traceback, is too likely to be something else.
            is_distinctive = len(credential) >= 6 and not re.fullmatch(r"[A-Za-z_.,()\[\]{}*]+", credential)
            if (
                is_distinctive
                and credential not in self._learned_credentials
                and len(self._learned_credentials) < _MAX_LEARNED_COUNT
            ):
                self._learned_credentials.add(credential)
                self._add_credentials([credential])

    def _add_credentials(self, credentials: Iterable[str]) -> None:
        self._variants.update(
            variant
            for credential in credentials
            for variant in _list_variants(credential)
            if not re.search(_WHOLE_WORD.format(re.escape(variant)), self._public_text)
        )
        patterns = [
            ("{}" if len(variant) >= _MIN_SUBSTRING_LENGTH else _WHOLE_WORD).format(re.escape(variant))
            for variant in sorted(self._variants, key=len, reverse=True)
        ]
        self._known_pattern = re.compile("|".join(patterns)) if patterns else None

    def _mask_patterns(self, text: str) -> str:
        for password in self._url_passwords:
            text = text.replace(f":{password}@", f":{MASK}@")
        for pattern in _CREDENTIAL_PATTERNS:
            text = pattern.sub(_mask_match, text)
        return text


def redact_document[Document](document: Document, redact: Redactor) -> Document:
    """Return a copy of a report, counterexample or benchmark result with its text redacted and shortened."""
    # A credential that one field labels may appear unlabelled in an earlier one.
    _map_text_fields(document, redact.learn_credentials)
    redacted: Document = _map_text_fields(document, lambda text: shorten_lines(redact(text)))
    return redacted


def _map_text_fields(value: Any, transform: Callable[[str], object], field: str = "") -> Any:
    if field in _VALUE_FIELDS:
        return value
    if isinstance(value, dict):
        return {
            key: _map_text_fields(item, transform, field if field == "waivers" else key)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_map_text_fields(item, transform, field) for item in value]
    return transform(value) if isinstance(value, str) and field not in _CONSTANT_FIELDS else value


@contextmanager
def redact_setup_errors(target_arguments: Iterable[str]) -> Iterator[None]:
    """Make a `SetupError` that leaves the block safe to print."""
    try:
        yield
    except SetupError as error:
        redact = Redactor(target_arguments)
        redact.learn_credentials(error.detail)
        message, detail = (
            format_terminal_text(shorten_lines(redact(text))) for text in (error.message, error.detail)
        )
        raise SetupError(message, detail) from None


def _mask_match(match: re.Match[str]) -> str:
    return match[1] + MASK


def _split_argument(argument: str) -> list[str]:
    """Return the words of a command, including those of an `sh -c` script. A store URL is one word."""
    if re.match(r"[\w+.-]+://", argument):
        return [argument]
    try:
        words = shlex.split(argument)
    except ValueError:
        return argument.split()
    return words + [inner_word for word in words if " " in word for inner_word in word.split()]


def _get_url_password(word: str) -> str:
    """Return the password of a word that is one URL, whatever characters the password contains."""
    user_name = _URL_USER_NAME.search(word)
    return word[user_name.end() :].rpartition("@")[0] if user_name else ""


def _find_in_text(text: str) -> Iterator[str]:
    return (match[2].strip("'\"") for pattern in _CREDENTIAL_PATTERNS for match in pattern.finditer(text))


def _find_in_arguments(words: list[str]) -> Iterator[str]:
    for previous_word, word in zip(["", *words], words, strict=False):
        yield from _find_in_text(word)
        yield _get_url_password(word)
        name, _, value = word.partition("=")
        if re.fullmatch(r"[\w-]+", name) and _is_credential(name, value):
            yield value
        if re.fullmatch(r"--[\w-]+", previous_word) and _is_credential(previous_word, word):
            yield word


def _find_in_environment(environment: Mapping[str, str]) -> Iterator[str]:
    for name, value in environment.items():
        credentials = [value] if _is_credential(name, value) else []
        credentials += _find_in_text(value)
        yield from (credential for credential in credentials if len(credential) >= _MIN_FRAGMENT_LENGTH)


def _is_credential(name: str, value: str) -> bool:
    """Return whether an option or variable holds a credential, and not a switch or a path to one."""
    if _NON_SECRET_VALUE.fullmatch(value) or value.startswith("--") or name in ("PWD", "OLDPWD"):
        return False
    if value.startswith("/") and os.path.exists(value):
        return False
    is_long_key = len(value) >= _MIN_SUBSTRING_LENGTH and _KEY_VARIABLE.search(name)
    return bool(is_long_key or _CREDENTIAL_VARIABLE.search(name))


def _list_variants(credential: str) -> set[str]:
    """Return the forms in which a driver may print a credential: decoded, escaped or split."""
    decoded = unquote(credential)
    fragments = [part for part in re.split("[@/:?#\n]", credential) if len(part) >= _MIN_FRAGMENT_LENGTH]
    encoded = quote(decoded, safe="", errors="replace")
    return {credential, decoded, encoded, repr(decoded)[1:-1], *fragments} - {"", MASK}
