from collections import Counter
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conformance.oracle.concurrent.tiny_histories import generate_history, is_linearizable
from threadstore.conformance.oracle.concurrent.checker import check_history


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(st.integers(), st.integers(2, 10), st.sampled_from([0, 0.1, 0.3]))
def test_checker_accepts_linearizable_history(seed, call_count, fault_probability):
    history = generate_history(Random(seed), call_count, fault_probability)
    if violation := check_history(history):
        assert not is_linearizable(history), violation.summary
        assert 2 <= len(violation.calls) <= 5


def test_exhaustive_search_accepts_correct_store():
    assert all(is_linearizable(generate_history(Random(seed), 9, fault_probability=0)) for seed in range(200))


def test_checker_rejects_nearly_all_nonlinearizable_histories():
    histories = [generate_history(Random(seed), 9, fault_probability=0.25) for seed in range(2000)]
    verdicts = Counter((is_linearizable(history), check_history(history) is None) for history in histories)
    assert verdicts[True, False] == 0
    assert verdicts[False, False] > 500
    assert verdicts[False, True] < 0.02 * verdicts[False, False]
