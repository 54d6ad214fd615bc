"""Reads the results of an earlier run."""

import json
from pathlib import Path
from typing import cast

from threadstore.conformance.bench.results import RESULTS_FORMAT, RESULTS_KIND, BenchmarkResults
from threadstore.conformance.results.diffs import format_value
from threadstore.conformance.support.errors import SetupError
from threadstore.schemas.validation import find_shape_faults

MAX_BASELINE_BYTES = 16 << 20
"""Bounds the memory used if `--baseline` names an unrelated large file."""


def load_baseline(path: Path) -> BenchmarkResults:
    """Return the results saved at `path`, or raise `SetupError` if they are not a valid baseline."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BASELINE_BYTES + 1)
        if len(data) > MAX_BASELINE_BYTES:
            raise SetupError(f"{path} is larger than 16 MiB, the limit for a baseline")
        document = json.loads(data)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.get("kind") != RESULTS_KIND:
        raise SetupError(f"{path} is not a baseline; make one with `threadstore bench --json FILE`")
    if document.get("format") != RESULTS_FORMAT:
        actual_format = format_value(document.get("format"))
        raise SetupError(
            f"{path} has format {actual_format}, and this kit reads {RESULTS_FORMAT}; make a new baseline"
        )
    if faults := find_shape_faults(BenchmarkResults, document):
        raise SetupError(f"{path} is not a valid baseline: {faults[0]}")
    return cast(BenchmarkResults, document)
