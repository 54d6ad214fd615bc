"""Runs a provider in any language as a command that uses JSON-RPC on standard input and output."""

import os
import re
import shlex
import shutil
from pathlib import Path

from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.targets.base import Connection, Target
from threadstore.conformance.targets.process import Process
from threadstore.conformance.targets.rpc import connect_to_process


def command_target(text: str) -> Target:
    """Return a target that runs the command `text`. It is split as by a POSIX shell, but no shell runs it."""
    return CommandTarget(text)


class CommandTarget(Target):
    """A target that starts one process per instance."""

    takes_python_values = False

    def __init__(self, text: str) -> None:
        try:
            self._command_line = shlex.split(text)
        except ValueError as error:
            raise SetupError(f"cannot split the command: {str(error).lower()}") from None
        if not self._command_line:
            raise SetupError("the command is empty")
        super().__init__(["--command", text], _list_named_files(self._command_line))

    def open(self, timeout: float) -> Connection:
        program, *arguments = self._command_line
        try:
            process = Process.spawn(
                [program if os.sep in program else shutil.which(program) or program, *arguments],
                self.working_directory,
            )
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            needs_shell = re.match(r"\w+=|cd$", program)
            hint = "; no shell runs the command, so use env or sh -c" if needs_shell else ""
            raise SetupError(f"cannot run {program}: {reason}{hint}") from None
        return connect_to_process(self, process, timeout)

    def open_process(self, timeout: float) -> Connection:
        return self.open(timeout)


def _list_named_files(arguments: list[str]) -> list[Path]:
    """Return the existing files that a command names, also as `--db=FILE` or `sqlite:///FILE`."""
    names = [name for argument in arguments for name in (argument, *re.split(r"\w+:///|[\s=:]", argument))]
    return [Path(name).absolute() for name in names if os.path.isfile(name)]
