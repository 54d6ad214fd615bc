"""Renders the kit's HTML templates, with autoescaping."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from threadstore.conformance.support.text import escape_unprintable


def render_page(template: str, **values: Any) -> str:
    """Return `template` rendered with `values`, with control characters escaped."""
    return escape_unprintable(_get_environment().get_template(template).render(values))


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("threadstore.conformance.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["thousands"] = "{:,}".format
    return environment
