"""`threadstore init`: creates a provider project."""

from pathlib import Path

import click

from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.streams import print_text

_NEXT_COMMANDS = {"python": "threadstore verify", "typescript": "npm install, then threadstore verify"}


@click.command(short_help="Write a provider skeleton, its test and a CI workflow.")
@click.argument("language", type=click.Choice(list(_NEXT_COMMANDS)))
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option(
    "--planner", is_flag=True, help="Python only: subclass PlannedStore and implement only the storage."
)
def init(language: str, directory: Path, planner: bool) -> int:
    """Write a provider skeleton, its test and a CI workflow into DIRECTORY. No file is overwritten."""
    from threadstore.conformance.cli.scaffold import SOURCE_VARIABLE, get_kit_source, write_project

    if planner and language != "python":
        raise SetupError("--planner is for Python only")
    written_paths, existing_paths = write_project(
        [language, *(["python-planner"] if planner else [])], directory
    )
    lines = [
        *(f"wrote {path}" for path in written_paths),
        *(f"kept  {path}, which already exists" for path in existing_paths),
    ]
    lines.append(f"\nNext: {_NEXT_COMMANDS[language]}. It reports the first method to implement.")
    if get_kit_source() is None:
        lines.append(
            f"For the workflow, set the repository variable {SOURCE_VARIABLE} to a pip source of this kit: "
            "a git+https URL, or the path of a wheel that you commit."
        )
    print_text("\n".join(lines))
    return 0
