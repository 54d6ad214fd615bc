"""The verifier's verdict on each store, and on the examples."""

import re
from functools import partial

import pytest

from tests.paths import ROOT
from tests.reference.stores.conftest import SERVERS, SLOW_SERVERS, parametrize_backends
from threadstore.conformance import verify
from threadstore.reference import open_async_store

STORES_DOC = (ROOT / "docs/stores.md").read_text("utf-8")


def run_verifier(target, profile, only=()):
    return verify(target, profile=profile, seed=1, only=only, timeout=60, failures=None)


def get_rules_with_status(status, report):
    return {rule["id"] for rule in report["rules"] if rule["status"] == status}


def assert_conforms(target, profile, expected_skipped):
    report = run_verifier(target, profile)
    assert report["verdict"] == "pass", [rule for rule in report["rules"] if rule["status"] != "pass"]
    assert get_rules_with_status("skipped", report) == expected_skipped


def get_skipped_rules(url):
    unshared_rules = {"shared.instances", "durable.crash"} if url == "memory://" else set()
    return {"concurrent.cancel", *unshared_rules}


@parametrize_backends("memory", "sqlite", "file", *SLOW_SERVERS)
def test_store_passes_quick_profile(url):
    assert_conforms(url, "quick", get_skipped_rules(url))


@pytest.mark.exhaustive
@parametrize_backends("memory", "sqlite", "file", *SERVERS)
def test_store_passes_standard_profile(url):
    assert_conforms(url, "standard", get_skipped_rules(url))


@pytest.mark.slow
@parametrize_backends("sqlite", "file")
def test_async_adapter_passes_quick_profile(url):
    assert_conforms(partial(open_async_store, url), "quick", set())


@pytest.mark.slow
def test_planned_store_example_passes_quick_profile():
    (target,) = re.findall(r"threadstore verify (examples/planned\S+) --profile quick", STORES_DOC)
    assert_conforms(str(ROOT / target), "quick", get_skipped_rules("memory://"))


@pytest.mark.slow
@pytest.mark.servers
@pytest.mark.parametrize(
    ("server", "example"),
    [
        ("postgres", "naive_postgres.py"),
        pytest.param("mongo", "naive_mongodb.py", marks=pytest.mark.exhaustive),
    ],
)
def test_docs_list_rules_that_naive_stores_violate(server, example, request, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", request.getfixturevalue(server).new_url())
    command = rf"threadstore verify (examples/{example}\S+) --profile (\w+) --seed 1(?: --only '(.+)')?"
    ((target, profile, only),) = re.findall(command, STORES_DOC)
    report = run_verifier(str(ROOT / target), profile, only or ())
    documented_rules = set(re.findall(rf"^\| `{example}` \| `([\w.-]+)` \|", STORES_DOC, re.MULTILINE))
    assert get_rules_with_status("fail", report) == documented_rules != set()


def test_documented_python_samples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for sample in re.findall(r"```python\n(.*?)```", STORES_DOC, re.DOTALL):
        exec(sample, {})
    assert capsys.readouterr().out == "['ticket-7']\n"
    assert not list(tmp_path.iterdir())
