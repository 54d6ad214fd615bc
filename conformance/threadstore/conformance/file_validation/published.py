"""Looks up and formats the published JSON Schemas."""

import json
from typing import Any

from threadstore.conformance.results.report import Report
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.suggestions import suggest_name
from threadstore.reference.core import ThreadState
from threadstore.schemas import DEFINITIONS, json_schema

PUBLISHED_SCHEMAS: dict[str, Any] = {**DEFINITIONS, "report": Report, "thread-state": ThreadState}


def find_definition(name: str) -> Any:
    """Return the type that defines the schema `name`, or raise `SetupError` with a suggestion."""
    if name not in PUBLISHED_SCHEMAS:
        hint = suggest_name(name, PUBLISHED_SCHEMAS) or "; `threadstore schema` lists them"
        raise SetupError(f"there is no schema {name!r}{hint}")
    return PUBLISHED_SCHEMAS[name]


def format_schema(name: str) -> str:
    """Return the content of the schema's published file."""
    return json.dumps(json_schema(find_definition(name)), indent=2) + "\n"
