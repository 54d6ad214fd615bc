import shlex
import sys
from pathlib import Path

import psutil

from threadstore.conformance.targets import command_target

KIT_COMMAND = [sys.executable, "-P", "-c", "from threadstore.conformance.cli import main; main()"]
SCRIPTED_PROVIDER_COMMAND = [
    sys.executable,
    "-I",
    "-S",
    str(Path(__file__).with_name("scripted_provider.py")),
]
TIMEOUT_SECONDS = 60


def make_command_target(*arguments):
    return command_target(shlex.join(map(str, arguments)))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
