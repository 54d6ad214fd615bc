"""`threadstore clean`: deletes the threads that a run could not delete."""

from pathlib import Path

import click

from threadstore.conformance.cli.options import FILE, add_target_options, load_options, timeout_option
from threadstore.conformance.support.streams import print_text


@click.command(short_help="Delete the leftover threads of a run.")
@click.argument("file", type=FILE)
@add_target_options
@timeout_option
def clean(file: Path, config_file: Path | None, **flags: object) -> int:
    """Delete the threads that FILE lists from TARGET, and no others.

    A run that cannot delete all its threads saves FILE and prints this command. Exits 0 when none of them
    remains, and 3 otherwise.
    """
    from threadstore.conformance.execution.ledger import ThreadLedger
    from threadstore.conformance.execution.leftovers import load_leftovers
    from threadstore.conformance.reports.values import format_count
    from threadstore.conformance.runner.job_loop import open_verification
    from threadstore.conformance.support.redaction import redact_setup_errors
    from threadstore.conformance.targets import HostedTarget
    from threadstore.conformance.targets.resolve import get_configured_target

    keys, options = load_leftovers(file), load_options(config_file, flags)
    target, ledger = get_configured_target(options), ThreadLedger()
    with (
        redact_setup_errors(target.arguments),
        open_verification(HostedTarget(target), options, ledger) as verification,
    ):
        verification.instances.get_instance()
        for key in keys:
            ledger.add_key(key)
    print_text(f"{format_count(len(keys), 'thread')} listed, {len(ledger.keys):,} could not be deleted")
    return 3 if ledger.keys else 0
