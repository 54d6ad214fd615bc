"""Directed checks with literal expectations, one module for each area of rules.

They run in the order of these imports, most basic first, so that the first failure of an incomplete
provider is the one to fix first.
"""

# isort: off
from threadstore.conformance.suites.directed import threads  # noqa: F401
from threadstore.conformance.suites.directed import versions  # noqa: F401
from threadstore.conformance.suites.directed import order  # noqa: F401
from threadstore.conformance.suites.directed import reads  # noqa: F401
from threadstore.conformance.suites.directed import paging  # noqa: F401
from threadstore.conformance.suites.directed import topology  # noqa: F401
from threadstore.conformance.suites.directed import leases  # noqa: F401
from threadstore.conformance.suites.directed import clock  # noqa: F401
from threadstore.conformance.suites.directed import atomicity  # noqa: F401
from threadstore.conformance.suites.directed import listing  # noqa: F401
from threadstore.conformance.suites.directed import identity  # noqa: F401
from threadstore.conformance.suites.directed import validation  # noqa: F401
from threadstore.conformance.suites.directed import json_values  # noqa: F401
from threadstore.conformance.suites.directed import tolerance  # noqa: F401
from threadstore.conformance.suites.directed import schema_evolution  # noqa: F401
from threadstore.conformance.suites.directed import conversations  # noqa: F401
from threadstore.conformance.suites.directed import instances  # noqa: F401
from threadstore.conformance.suites.directed import limits  # noqa: F401
from threadstore.conformance.suites.directed.registry import CHECKS

__all__ = ["CHECKS"]
