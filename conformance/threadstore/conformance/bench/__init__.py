"""Benchmarks of a provider's commit and read latency, and of its growth with thread and store size."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from threadstore.conformance.bench.plan import BenchmarkPlan

if TYPE_CHECKING:
    from threadstore.conformance.targets import Target

__all__ = ["benchmark_tests"]


def benchmark_tests(
    target: str | Callable[[], Any] | Target,
    *,
    sizes: Iterable[int] = BenchmarkPlan.sizes,
    others: int = BenchmarkPlan.others[0],
    clients: Iterable[int] = BenchmarkPlan.clients,
    only: Iterable[str] = (),
    rounds: int = 20,
    seed: int = BenchmarkPlan.seed,
    timeout: float = BenchmarkPlan.timeout,
) -> Callable[..., None]:
    """Return a pytest-benchmark test with one case per scenario and size.

    Assign it to a name that pytest collects: `test_speed = benchmark_tests(MyStore)`.
    """
    # Imported lazily because `threadstore --help` imports this package.
    from threadstore.conformance.bench.pytest_tests import make_test

    patterns = (only,) if isinstance(only, str) else tuple(only)
    plan = BenchmarkPlan(tuple(sizes), (others,), tuple(clients), patterns, seed=seed, timeout=timeout)
    return make_test(target, plan, rounds)
