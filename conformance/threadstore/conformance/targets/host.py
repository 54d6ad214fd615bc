"""Hosts a Python provider in a child process, so that it can be killed."""

import os
import pickle
import sys
import threading

from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.redaction import Redactor
from threadstore.conformance.support.thread_pool import run_on_new_thread
from threadstore.conformance.targets.server import Server, take_standard_streams


def main() -> None:
    """Read a pickled target from standard input, open it, and serve requests until the input closes."""
    requests, replies = take_standard_streams()
    working_directory, environment, timeout = pickle.load(requests)
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    try:
        target = pickle.load(requests)
        target.load()
        provider = target.open(timeout)
    except SetupError as error:
        print(Redactor()(str(error)), file=sys.stderr, flush=True)
        os._exit(2)
    Server(provider, requests, replies, Redactor(target.arguments)).run()
    provider.close(timeout)
    # The interpreter would wait for the provider's threads, possibly indefinitely.
    run_on_new_thread(threading.Timer(1, os._exit, [0]).run)
