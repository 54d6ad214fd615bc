"""Runs the core's state machines. Set THREADSTORE_MACHINE_SEED to explore other sequences."""

import os

from hypothesis import HealthCheck, seed, settings
from hypothesis.stateful import run_state_machine_as_test


def run_machine(machine_class, example_count, step_count):
    create_machine = seed(int(os.environ.get("THREADSTORE_MACHINE_SEED", "0")))(lambda: machine_class())
    machine_settings = settings(
        max_examples=example_count,
        stateful_step_count=step_count,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(create_machine, settings=machine_settings)
