"""The `threadstore` command. Each subcommand's module defers its slow imports until it runs."""

import os
import signal
import sys
import threading
import traceback
from importlib import import_module
from typing import NoReturn

import click

from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.signals import TERMINATION_SIGNALS, install_handler
from threadstore.conformance.support.streams import open_missing_streams, print_text

_SUBCOMMANDS = [
    "verify",
    "replay",
    "clean",
    "rules",
    "bench",
    "init",
    "serve",
    "validate",
    "schema",
    "selftest",
]
_SETUP_ERROR, _INCONCLUSIVE, _INTERRUPTED = 2, 3, 130
_EXIT_TIMEOUT_SECONDS = 2.0
"""Trades time for a provider's OS threads to finish against the delay that a hung one causes."""


class _LazyCommandGroup(click.Group):
    """Imports each subcommand on demand: the function of that name in the module of that name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _SUBCOMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUBCOMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command


@click.group(
    cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="threadstore-conformance", prog_name="threadstore")
def threadstore() -> None:
    """Check a store of AI-agent threads against the ThreadStore contract."""


def main() -> NoReturn:
    """Run the command in `sys.argv` and exit with its status."""
    open_missing_streams()
    install_handler(TERMINATION_SIGNALS, signal.default_int_handler)
    exit_process(_run_command())


def _run_command() -> int:
    """Run the command and return its exit status. An exception never gives 1, which means a violation."""
    try:
        return int(threadstore.main(prog_name="threadstore", standalone_mode=False) or 0)
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        is_help = isinstance(error, click.exceptions.NoArgsIsHelpError)
        hint = f"\nTry '{context.command_path} --help'." if context else ""
        exit_status, message = (
            _SETUP_ERROR,
            error.message if is_help else f"Error: {error.format_message()}{hint}",
        )
    except SetupError as error:
        exit_status, message = _SETUP_ERROR, f"Error: {error}"
    except click.Abort:
        exit_status, message = _INTERRUPTED, "Interrupted."
    except Exception:
        exit_status, message = (
            _INCONCLUSIVE,
            f"{traceback.format_exc()}This is a bug in threadstore, not in the store.",
        )
    from threadstore.conformance.support.redaction import Redactor

    print_text(Redactor(sys.argv[1:])(message), to_stderr=True)
    return exit_status


def exit_process(exit_status: int) -> NoReturn:
    """Exit through the exit handlers, or forcibly if an OS thread outlives `_EXIT_TIMEOUT_SECONDS`."""
    if not all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate()):
        exit_timer = threading.Timer(_EXIT_TIMEOUT_SECONDS, os._exit, [exit_status])
        exit_timer.daemon = True
        exit_timer.start()
    sys.exit(exit_status)
