"""The options of a run: one model behind the command's flags, the configuration file, pytest and `verify`."""

import os
import secrets
import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from threadstore.conformance.rules import find_rule, match_rule_ids
from threadstore.conformance.settings.profiles import (
    DEFAULT_PROFILE,
    DEFAULT_TIMEOUT_SECONDS,
    MAX_SECONDS,
    MAX_WORKERS,
    PROFILES,
)
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.suggestions import suggest_name
from threadstore.schemas import CAPABILITIES

DEFAULT_FAILURES_DIRECTORY = Path("threadstore-failures")
DEFAULT_COUNTEREXAMPLES_DIRECTORY = Path("threadstore-counterexamples")

ReportFormat = Literal["json", "junit", "markdown", "html"]


def _parse_path(value: object) -> Path:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise ValueError("should be a path, not empty and without U+0000")
    return Path(text)


Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS, allow_inf_nan=False)]
PathOption = Annotated[Path, BeforeValidator(_parse_path)]


class Options(BaseModel):
    """Each field has the name and the meaning of a flag of `threadstore verify`."""

    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", alias_generator=lambda name: name.replace("_", "-")
    )

    target: str | None = None
    command: str | None = None
    profile: str = DEFAULT_PROFILE
    seed: int = Field(default_factory=lambda: secrets.randbelow(10**9))
    only: list[str] = []
    fail_fast: bool = False
    timeout: Seconds = DEFAULT_TIMEOUT_SECONDS
    max_time: Seconds | None = None
    workers: Annotated[int, Field(ge=1, le=MAX_WORKERS)] = 1
    require: list[str] = []
    waivers: dict[str, str] = {}
    counterexamples: PathOption | None = None
    """Replayed first. By default `threadstore-counterexamples`, if it exists."""
    failures: PathOption | None = DEFAULT_FAILURES_DIRECTORY
    """Where new counterexamples are saved."""
    json_file: PathOption | None = Field(default=None, alias="json")
    junit: PathOption | None = None
    markdown: PathOption | None = None
    html: PathOption | None = None

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.target is not None and self.command is not None:
            raise SetupError("give a target or a command, not both")
        if self.profile not in PROFILES:
            raise SetupError(f"there is no profile {self.profile!r}; choose from {', '.join(PROFILES)}")
        for name in self.require:
            if name not in CAPABILITIES:
                hint = suggest_name(name, CAPABILITIES) or f"; choose from {', '.join(CAPABILITIES)}"
                raise SetupError(f"there is no capability {name!r}{hint}")
        for rule_id, reason in self.waivers.items():
            find_rule(rule_id)
            if not reason.strip():
                raise SetupError(f"the waiver of {rule_id} needs a reason")
        for pattern in self.only:
            match_rule_ids(pattern)
        return self

    @cached_property
    def selected_rules(self) -> frozenset[str]:
        """The ids that `only` matches, or all ids."""
        return frozenset(rule_id for pattern in self.only or ["*"] for rule_id in match_rule_ids(pattern))

    @property
    def report_paths(self) -> dict[ReportFormat, Path]:
        """The file for each requested format."""
        paths: dict[ReportFormat, Path | None] = {
            "json": self.json_file,
            "junit": self.junit,
            "markdown": self.markdown,
            "html": self.html,
        }
        return {name: path for name, path in paths.items() if path}

    def is_enforced(self, rule_id: str) -> bool:
        """Return whether breaking the rule fails the run."""
        return rule_id in self.selected_rules and rule_id not in self.waivers

    def override(self, **overrides: Any) -> Options:
        """Return a copy with keyword arguments applied. `only` and `require` may be comma-separated."""
        for name in overrides.keys() - Options.model_fields.keys():
            raise SetupError(f"there is no option {name!r}{suggest_name(name, Options.model_fields)}")
        values = {name: getattr(self, name) for name in self.model_fields_set}
        if overrides.keys() & {"target", "command"}:
            values |= {"target": None, "command": None}
        for name, value in overrides.items():
            if name in ("only", "require") and isinstance(value, Sequence):
                value = value.split(",") if isinstance(value, str) else list(value)
            values[name] = dict(value) if isinstance(value, Mapping) else value
        return parse_options({Options.model_fields[name].alias: value for name, value in values.items()})

    def format_command(self, target_arguments: Sequence[str]) -> str:
        """Return the command line that repeats the run."""
        arguments = [
            "threadstore",
            "verify",
            *target_arguments,
            "--profile",
            self.profile,
            "--seed",
            str(self.seed),
        ]
        arguments += [argument for pattern in self.only for argument in ("--only", pattern)]
        arguments += ["--require", ",".join(self.require)] if self.require else []
        arguments += [
            argument for rule, reason in self.waivers.items() for argument in ("--waive", f"{rule}={reason}")
        ]
        arguments += ["--timeout", f"{self.timeout:g}"] if self.timeout != DEFAULT_TIMEOUT_SECONDS else []
        return shlex.join(arguments)


OPTION_KEYS = [field.alias or name for name, field in Options.model_fields.items()]


def parse_options(table: object) -> Options:
    """Return the options of a table with the configuration file's keys, or raise `SetupError`."""
    try:
        return Options.model_validate(table)
    except ValidationError as error:
        first_error = error.errors()[0]
    key = ".".join(map(str, first_error["loc"])) or "tool.threadstore"
    if first_error["type"] == "list_type":
        raise SetupError(f'{key}: should be a list, such as {key} = ["..."]')
    if first_error["type"] == "extra_forbidden":
        hint = suggest_name(key, OPTION_KEYS) or f"; the keys are {', '.join(OPTION_KEYS)}"
        raise SetupError(f"unknown key {key!r}{hint}")
    raise SetupError(f"{key}: {first_error['msg'].removeprefix('Input ').removeprefix('Value error, ')}")
