"""Options that several subcommands share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from threadstore.conformance.settings.profiles import DEFAULT_TIMEOUT_SECONDS, MAX_SECONDS
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.streams import print_text

if TYPE_CHECKING:
    from threadstore.conformance.settings.options import Options


FILE = click.Path(dir_okay=False, path_type=Path)
SECONDS = click.FloatRange(min=0, max=MAX_SECONDS, min_open=True)

timeout_option = click.option(
    "--timeout",
    type=SECONDS,
    metavar="SECONDS",
    help=f"Timeout for each provider call.  [default: {DEFAULT_TIMEOUT_SECONDS:g}]",
)
config_option = click.option(
    "--config",
    "config_file",
    type=FILE,
    help="Read the configuration from FILE instead of threadstore.toml or pyproject.toml.",
)


def add_target_options[F: Callable[..., Any]](command: F) -> F:
    """Add the parameters `target`, `command` and `config_file` to a click command."""
    command = config_option(command)
    command = click.option(
        "--command", metavar="TEXT", help="Start the provider with this command instead of using TARGET."
    )(command)
    return click.argument("target", required=False)(command)


def load_options(config_file: Path | None, flags: Mapping[str, object]) -> Options:
    """Return the options of the configuration file, overridden by the `flags` that are set."""
    from threadstore.conformance.settings.config import load_config

    overrides = {name: value for name, value in flags.items() if value not in (None, ())}
    return load_config(config_file).override(**overrides)


def list_input_paths(config_file: Path | None) -> list[Path]:
    """Return the configuration files, which no report may overwrite."""
    return [Path("threadstore.toml"), Path("pyproject.toml"), *filter(None, [config_file])]


def print_outputs(print_result: Callable[[], None], write_errors: list[str], exit_status: int) -> int:
    """Print the result and `write_errors`. Return `exit_status`, or 2 after an error unless it is 1."""
    try:
        print_result()
    except SetupError as error:
        write_errors = [*write_errors, error.message]
    for message in write_errors:
        print_text(f"Error: {message}", to_stderr=True)
    return 2 if write_errors and exit_status != 1 else exit_status
