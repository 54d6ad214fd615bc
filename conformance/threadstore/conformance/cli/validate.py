"""`threadstore validate`: checks exported records."""

import sys
from typing import TYPE_CHECKING

import click

from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.streams import print_text

if TYPE_CHECKING:
    from threadstore.conformance.file_validation.checking import FileChecker


@click.command()
@click.argument("files", nargs=-1, metavar="FILE...")
@click.option("--as", "kind", metavar="NAME", help="Check every record against this schema.")
def validate(files: tuple[str, ...], kind: str | None) -> int:
    """Check exported records against the schemas.

    A FILE holds one JSON record, an array of them, or JSON Lines. With no FILE, or with -, standard input
    is read. Unless --as is given, the kind of each record is inferred from its keys.

    Exits 0 if all records are valid, 1 if one is invalid, and 2 if a file could not be checked.
    """
    from threadstore.conformance.file_validation.checking import FileChecker
    from threadstore.conformance.file_validation.published import find_definition
    from threadstore.conformance.reports.values import format_count

    if kind is not None:
        find_definition(kind)
    if not files and sys.stdin.isatty():
        raise SetupError("no input: pass a FILE, or pipe records to standard input")
    checker = FileChecker(kind)
    unchecked_file_count = 0
    for file_name in files or ["-"]:
        if error := _check_file(checker, file_name):
            print_text(f"Error: {error}", to_stderr=True)
            unchecked_file_count += 1
    if checker.record_counts or checker.fault_count:
        kind_counts = ", ".join(f"{kind} {count:,}" for kind, count in sorted(checker.record_counts.items()))
        record_summary = format_count(checker.record_counts.total(), "record") + (
            f" ({kind_counts})" if kind_counts else ""
        )
        print_text(f"{format_count(checker.fault_count, 'fault')} in {record_summary}")
    return 2 if unchecked_file_count else int(checker.fault_count > 0)


def _check_file(checker: FileChecker, file_name: str) -> str | None:
    """Print the file's faults. Return an error message if it is empty or cannot be read to the end."""
    from threadstore.conformance.file_validation.reader import LimitExceededError

    display_name = "<stdin>" if file_name == "-" else file_name
    count_before = checker.record_counts.total() + checker.fault_count
    try:
        with open(
            sys.stdin.fileno() if file_name == "-" else file_name, "rb", closefd=file_name != "-"
        ) as file:
            for line_number, text in checker.check_file(file):
                print_text(f"{display_name}:{line_number}: {text}")
    except LimitExceededError as error:
        return f"{display_name}:{error.line}: {error.reason}, which exceeds the limit"
    except UnicodeError as error:
        return f"cannot read {display_name}: {error}"
    except OSError as error:
        return f"cannot read {display_name}: {error.strerror}"
    is_empty = checker.record_counts.total() + checker.fault_count == count_before
    return f"{display_name}: there are no records to check" if is_empty else None
