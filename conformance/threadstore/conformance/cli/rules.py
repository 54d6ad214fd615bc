"""`threadstore rules`: prints the contract's rules."""

import textwrap

import click

from threadstore.conformance.rules import ADVICE, BASES, RULES, match_rule_ids
from threadstore.conformance.support.streams import print_text


@click.command(short_help="List and explain the contract's rules.")
@click.argument("pattern", metavar="[ID]", required=False)
@click.option("--markdown", is_flag=True, help="Print the rules as a Markdown table.")
def rules(pattern: str | None, markdown: bool) -> int:
    """List every rule, or those that match ID. ID may be a glob, such as 'lease.*'."""
    if pattern in ADVICE:
        print_text(f"{pattern}  (advice: it never fails a run)\n{_wrap_text(ADVICE[pattern])}")
        return 0
    selected_rules = [RULES[rule_id] for rule_id in match_rule_ids(pattern or "*")]
    if markdown:
        print_text("| Rule | Basis | Needs | What must hold |\n|---|---|---|---|")
    for rule in selected_rules:
        if markdown:
            print_text(f"| `{rule.id}` | {rule.basis} | {rule.capability or ''} | {rule.text} |")
        else:
            requirement = f"; needs {rule.capability}" if rule.capability else ""
            heading = f"{rule.id}  ({rule.basis}: {BASES[rule.basis]}{requirement})"
            print_text(f"{heading}\n{_wrap_text(rule.text)}")
    return 0


def _wrap_text(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ")
