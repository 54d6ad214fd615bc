"""Checks the README and the user guides. Each component's tests run the samples of its own page."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.code_blocks import extract_code_blocks
from tests.conformance.harness import run_threadstore_command
from tests.paths import ROOT
from tests.shell import run_shell

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
CODE_BLOCK_PATTERN = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_shell_line(line, directory):
    """Run `line` and return its stdout. It must exit with 0, or with 1 if it ends in `# exit 1`."""
    process = run_shell(line, directory, stderr=subprocess.PIPE)
    expected_status = 1 if line.endswith("# exit 1") else 0
    assert process.returncode == expected_status, f"{line}\n{process.stdout}\n{process.stderr}"
    return process.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["verify", "ci", "pytest", "tutorial-python"])
def test_samples_run(name, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("typescript"))
    program = []
    for language, text in CODE_BLOCK_PATTERN.findall((ROOT / f"docs/{name}.md").read_text("utf-8")):
        if language == "sh":
            for line in text.splitlines():
                run_shell_line(line, tmp_path)
        elif file := re.match(r"# (\S+\.(?:py|toml))\n", text):
            (tmp_path / file[1]).write_text(text, "utf-8")
        else:
            program.append(text)
    subprocess.run([sys.executable, "-c", "\n".join(program)], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_readme_commands_work_in_fresh_copy(tmp_path):
    readme = (ROOT / "README.md").read_text("utf-8")
    verify_command, test_command, failing_command = "".join(extract_code_blocks(readme, "sh")).splitlines()
    assert test_command in (ROOT / ".ci/run").read_text()
    checkout_directory = tmp_path / "copy"
    shutil.copytree(
        ROOT, checkout_directory, ignore=shutil.ignore_patterns(".*", "node_modules", "__pycache__", "*.db")
    )
    assert "\nPASS sqlite" in run_shell_line(verify_command, checkout_directory)
    assert extract_code_blocks(readme, "text")[0] in run_shell_line(failing_command, checkout_directory)


def test_contract_lists_every_rule():
    table = run_threadstore_command("rules", "--markdown").stdout
    assert f"<!-- rules -->\n{table}<!-- /rules -->" in (ROOT / "docs/contract.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked_path = page.parent / target if target else page
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_path.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
