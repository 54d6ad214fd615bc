import json
import re

import pytest

from tests.examples.typescript.project import EXAMPLE_DIRECTORY, TEMPLATE_DIRECTORY, read_minimum_node_major
from tests.paths import ROOT
from tests.shell import run_shell, run_shell_checked

TEMPLATE_PACKAGE = json.loads((TEMPLATE_DIRECTORY / "package.json.tmpl").read_text("utf-8"))


def test_init_writes_the_shared_files_of_the_example(tmp_path):
    """The templates of these files are symbolic links, which a wheel must store as regular files."""
    run_shell_checked("threadstore init typescript", tmp_path)
    for name in ("adapter.ts", "contract.ts", "validation.ts", "tsconfig.json"):
        assert (tmp_path / name).read_text("utf-8") == (EXAMPLE_DIRECTORY / name).read_text("utf-8"), name


def test_versions_equal_the_examples():
    example = json.loads((EXAMPLE_DIRECTORY / "package.json").read_text("utf-8"))
    for field in ("engines", "dependencies", "devDependencies"):
        assert TEMPLATE_PACKAGE[field] == example[field]


@pytest.fixture(scope="module")
def workflows(tmp_path_factory):
    """Return the text of the workflow that `threadstore init` writes, by language."""
    output_directory = tmp_path_factory.mktemp("workflows")
    text_by_language = {}
    for language in ("python", "typescript"):
        run_shell_checked(f"threadstore init {language} {language}", output_directory)
        workflow_path = output_directory / language / ".github" / "workflows" / "threadstore.yml"
        text_by_language[language] = workflow_path.read_text("utf-8")
    return text_by_language


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_workflow_python_version_matches_python_version_file(workflows, language):
    expected_version = (ROOT / ".python-version").read_text("utf-8").strip()
    # Without quotes, YAML would parse a version such as 3.20 as the number 3.2.
    assert re.findall(r"python-version: (.*)", workflows[language]) == [f'"{expected_version}"']


def test_workflow_node_version_matches_engines(workflows):
    assert re.findall(r"node-version: (.*)", workflows["typescript"]) == [str(read_minimum_node_major())]


def test_node_types_major_version_matches_engines():
    assert TEMPLATE_PACKAGE["devDependencies"]["@types/node"].startswith(f"{read_minimum_node_major()}.")


def test_workflows_use_same_action_versions(workflows):
    python_actions = set(re.findall(r"uses: (.*)", workflows["python"]))
    typescript_actions = set(re.findall(r"uses: (.*)", workflows["typescript"]))
    assert python_actions == {action for action in typescript_actions if "/setup-node@" not in action}


@pytest.mark.node
@pytest.mark.slow
def test_new_project_type_checks_and_reports_first_unimplemented_method(example, tmp_path):
    run_shell_checked("threadstore init typescript", tmp_path)
    (tmp_path / "node_modules").symlink_to(example / "node_modules")
    run_shell_checked("npm run check", tmp_path)
    completed_process = run_shell("npm test -- --profile quick", tmp_path)
    assert completed_process.returncode == 1
    assert "createThread is not implemented" in completed_process.stdout
