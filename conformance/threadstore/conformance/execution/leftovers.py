"""The file that lists the threads a run could not delete, for `threadstore clean`."""

import json
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from threadstore.conformance.execution.ledger import ThreadKey
from threadstore.conformance.support.atomic_file import write_atomically
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.redaction import Redactor
from threadstore.conformance.support.tags import generate_tag
from threadstore.conformance.support.text import escape_unprintable

MAX_FILE_BYTES = 64 << 20
"""Bounds memory, because the file is read whole."""


def save_leftovers(keys: Sequence[ThreadKey], directory: Path | None, target_arguments: Sequence[str]) -> str:
    """Save `keys` in `directory`, or else as a temporary file, and return a notice with the command."""
    thread_count_text = "1 thread" if len(keys) == 1 else f"{len(keys):,} threads"
    scopes = list(dict.fromkeys(escape_unprintable(key.scope_key) for key in keys if key.is_tagged))
    redact = Redactor(target_arguments)
    notice = f"{thread_count_text} of this run may remain in the store"
    for candidate_directory in filter(None, [directory, Path(tempfile.gettempdir())]):
        path = candidate_directory / f"leftovers-{generate_tag()}.jsonl"
        try:
            write_atomically(path, "".join(f"{json.dumps(key.to_request())}\n" for key in keys))
        except OSError:
            continue
        command = shlex.join(["threadstore", "clean", str(path), *map(redact, target_arguments)])
        example = f", under scope keys such as {scopes[0]}" if scopes else ""
        return f"{notice}{example}. To delete them, run: {command}"
    return f"{notice}, and their keys could not be saved. Their scope keys are: {' '.join(scopes)}"


def load_leftovers(path: Path) -> list[ThreadKey]:
    """Return the keys in a leftovers file. It is refused whole if any key could hold a user's data."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SetupError(f"{path} is larger than 64 MiB, the limit for a leftovers file")
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8") from None
    keys = [
        _parse_key(line, f"{path}:{line_number}") for line_number, line in enumerate(lines, 1) if line.strip()
    ]
    if not keys:
        raise SetupError(f"{path} lists no threads")
    return keys


def _parse_key(line: str, location: str) -> ThreadKey:
    try:
        document = json.loads(line)
    except ValueError, RecursionError:
        document = None
    match document:
        case {"scopeKey": str(scope_key), "threadId": str(thread_id)}:
            key = ThreadKey(scope_key, thread_id)
            if key.is_tagged or key.is_malformed:
                return key
            raise SetupError(
                f"{location}: scopeKey is not one that the kit generates, so nothing was deleted"
            )
    raise SetupError(f"{location}: expected a JSON object with scopeKey and threadId")
