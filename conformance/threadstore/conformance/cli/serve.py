"""`threadstore serve`: hosts a Python provider on the wire protocol."""

import click

from threadstore.conformance.settings.profiles import DEFAULT_TIMEOUT_SECONDS


@click.command()
@click.argument("target")
def serve(target: str) -> int:
    """Host a Python provider on standard input and output.

    TARGET is module:factory, file.py:factory or a store URL. The protocol is JSON-RPC 2.0, one message
    per line. The provider's own output is redirected to standard error.
    """
    from threadstore.conformance.support.redaction import Redactor, redact_setup_errors
    from threadstore.conformance.targets import resolve_target
    from threadstore.conformance.targets.server import Server, take_standard_streams

    requests, replies = take_standard_streams()
    resolved_target = resolve_target(target)
    with redact_setup_errors([target]):
        resolved_target.load()
        provider = resolved_target.open(DEFAULT_TIMEOUT_SECONDS)
    try:
        Server(provider, requests, replies, Redactor([target])).run()
    finally:
        provider.close(DEFAULT_TIMEOUT_SECONDS)
    return 0
