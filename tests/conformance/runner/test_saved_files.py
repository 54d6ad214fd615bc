"""The files that users keep: configuration and counterexamples."""

import json
from pathlib import Path

import pytest

from tests.conformance import providers
from tests.conformance.harness import run_quick_verification
from threadstore.conformance import SetupError
from threadstore.conformance.runner.counterexamples import load_counterexample
from threadstore.conformance.runner.run import replay_counterexample
from threadstore.conformance.selftest.evaluation import get_variants
from threadstore.conformance.settings.config import load_config
from threadstore.conformance.settings.options import Options
from threadstore.conformance.targets import resolve_target
from threadstore.reference import MemoryStore

FORMAT_1 = Path(__file__).with_name("format-1")
CONFIG = """target = "memory://"
profile = "quick"
fail-fast = true
timeout = 5

[waivers]
"json.nul" = "jsonb"
"""


def list_broken_rules(path, factory):
    findings, inconclusive_reason = replay_counterexample(
        resolve_target(factory), Options(timeout=60), load_counterexample(path)
    )
    assert inconclusive_reason == ""
    return [finding.rule for finding in findings]


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("*.json")), ids=lambda path: path.stem)
def test_format_1_counterexample_fails_on_mutant_and_passes_on_reference(path, tmp_path):
    rule = json.loads(path.read_text())["rule"]
    mutant = get_variants()[path.stem]
    [broken_rule] = list_broken_rules(path, mutant.make_factory(tmp_path))
    assert broken_rule in (rule, *mutant.rules)
    assert list_broken_rules(path, MemoryStore) == []


@pytest.fixture
def saved_path():
    run_quick_verification(providers.StripsNul, only="json.nul")
    return next(Path("threadstore-failures").iterdir())


def test_counterexample_loads_with_bom_and_crlf(saved_path):
    expected = load_counterexample(saved_path)
    saved_path.write_bytes(b"\xef\xbb\xbf\r\n" + saved_path.read_bytes().replace(b"\n", b"\r\n").rstrip())
    assert load_counterexample(saved_path) == expected
    assert list_broken_rules(saved_path, providers.StripsNul) == ["json.nul"]


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[:50], "is not JSON"),
        (lambda text: "[" * 200_000, "nested too deeply"),
        (lambda text: '{"rules": []}', "but a report"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2"),
        (lambda text: text.replace('"json.nul"', '"json.null"'), "did you mean json.nul"),
        (lambda text: text.replace('"createThread"', '"dropTable"'), "is not a step"),
        (lambda text: text.replace('"agent":', '"agnt":'), "was well formed when it was saved"),
        (lambda text: text.replace('"label"', '"tag"'), "$.evidence.steps[0].label"),
        (
            lambda text: text.replace(f'"ts-{json.loads(text)["evidence"]["tag"]}-a"', '"acme"'),
            "script's tag",
        ),
    ],
)
def test_invalid_counterexample_error_names_file_and_cause(saved_path, corrupt_text, message):
    saved_path.write_text(corrupt_text(saved_path.read_text()))
    with pytest.raises(SetupError) as error_info:
        load_counterexample(saved_path)
    assert message in str(error_info.value)
    assert str(saved_path) in str(error_info.value)
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("threadstore.toml", CONFIG),
        ("threadstore.toml", "\ufeff" + CONFIG.replace("\n", "\r\n").rstrip()),
        ("threadstore.toml", CONFIG.replace('"json.nul"', "json.nul")),
        (
            "pyproject.toml",
            "[tool.threadstore]\n" + CONFIG.replace("[waivers]", "[tool.threadstore.waivers]"),
        ),
    ],
)
def test_equivalent_config_files_load_equally(name, text):
    Path(name).write_bytes(text.encode())
    config = load_config()
    assert config.target == "memory://"
    assert (config.profile, config.fail_fast, config.timeout) == ("quick", True, 5)
    assert config.waivers == {"json.nul": "jsonb"}


def test_flags_override_config_file():
    Path("threadstore.toml").write_text(CONFIG)
    settings = load_config().override(profile="deep", fail_fast=False, seed=0, only=())
    assert (settings.profile, settings.fail_fast, settings.seed, settings.timeout) == ("deep", False, 0, 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('profil = "quick"', "unknown key 'profil'; did you mean profile?"),
        ("fail_fast = true", "did you mean fail-fast?"),
        ('only = "json.nul"', 'such as only = ["..."]'),
        ('[waivers]\nprofile = "quick"', "move it above"),
        ('seed = "1"', "seed: should be a valid integer"),
        ('[waivers]\n"json.null" = "why"', "did you mean json.nul?"),
        ('only = ["leese.*"]', "did you mean lease.*?"),
        ('target = "a:b"\ncommand = "c"', "not both"),
        ("target = ", "not valid TOML"),
        ('require = ["durable"]\n[tool.threadstore.waivers]', "'require' is outside [tool.threadstore]"),
        ('[threadstore]\nprofile = "quick"', "name it [tool.threadstore]"),
        ("[waivers.json]", "waivers.json: should be a valid string"),
        ("timeout = 1e300", "timeout: should be less than or equal to 1000000"),
        ("max-time = inf", "max-time: should be a finite number"),
        ("workers = 100000", "workers: should be less than or equal to 64"),
        ('json = ""', "json: should be a path"),
        ('failures = "a\\u0000b"', "failures: should be a path"),
        ("#" * (1 << 21), "larger than 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_config_error_names_file_and_cause(text, message):
    Path("threadstore.toml").write_text(text)
    with pytest.raises(SetupError) as error_info:
        load_config()
    assert str(error_info.value).startswith("threadstore.toml")
    assert message in str(error_info.value)


@pytest.mark.parametrize(
    ("text", "path", "message"),
    [
        ("[tool.threadstore-conformance]", None, "name it [tool.threadstore]"),
        ("[tool.ruff]", Path("pyproject.toml"), "there is no [tool.threadstore] table"),
        ('require = ["durable"]\n[tool.threadstore]', None, "'require' is outside"),
    ],
)
def test_misplaced_pyproject_options_are_rejected(text, path, message):
    Path("pyproject.toml").write_text(text)
    with pytest.raises(SetupError) as error_info:
        load_config(path)
    assert message in str(error_info.value)


def test_two_config_files_are_rejected():
    Path("threadstore.toml").write_text("")
    Path("pyproject.toml").write_text("[tool.threadstore]")
    with pytest.raises(SetupError, match="keep one"):
        load_config()
