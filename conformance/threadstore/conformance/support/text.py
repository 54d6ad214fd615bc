"""Escapes and truncates a provider's text for display."""

import re

MAX_CAPTURED_CHARACTERS = 2**15
"""How much of a provider's text is kept. It far exceeds what is shown, so no shown credential is split."""
_MAX_LINE_CHARACTERS = 600
_MAX_LINE_COUNT = 50

# Control characters except tab and newline, characters invalid in XML, line separators and bidi controls.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# GitHub Actions executes `::name` at the start of a line. It, Azure Pipelines and TeamCity execute `##name[`.
_CI_COMMAND = re.compile(r"^([^\S\n]*+):(?=:)|#(?=#\w{0,8}\[)", re.MULTILINE)


def escape_unprintable(text: str) -> str:
    """Escape, as `\\u001b`, every character that is unsafe in a terminal, in XML or in UTF-8."""
    return _UNPRINTABLE.sub(lambda match: _escape_character(match[0]), text)


def escape_ci_commands(text: str) -> str:
    """Escape the first character of anything that a CI runner would execute if it appeared in a log."""
    return _CI_COMMAND.sub(lambda match: (match[1] or "") + _escape_character(match[0][-1]), text)


def format_terminal_text(text: str) -> str:
    """Return `text` with no control sequence for a terminal and no command for a CI runner."""
    return escape_ci_commands(escape_unprintable(text))


def _escape_character(character: str) -> str:
    return f"\\u{ord(character):04x}"


def shorten_text(text: str, width: int) -> str:
    """Truncate `text` to `width` characters, including a final ellipsis."""
    return text if len(text) <= width else f"{text[: width - 3]}..."


def shorten_lines(text: str) -> str:
    """Shorten each line, and keep the first line and the last ones, where a traceback or a log has its cause.

    Redact first, because a credential that has been cut is no longer recognised.
    """
    lines = text.split("\n")
    if len(lines) > _MAX_LINE_COUNT:
        lines[1 : 2 - _MAX_LINE_COUNT] = ["..."]
    return "\n".join(shorten_text(line, _MAX_LINE_CHARACTERS) for line in lines)
