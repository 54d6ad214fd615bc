import shutil
import subprocess
import sys

import pytest

from tests.paths import ROOT
from tests.reference.stores.conftest import require_server
from tests.reference.stores.servers import Postgres


def install_servers(tmp_path):
    (tmp_path / "id").symlink_to(shutil.which("id"))
    environment = {"PATH": str(tmp_path), "THREADSTORE_SERVERS": str(tmp_path / "servers")}
    return subprocess.run([ROOT / ".ci/servers"], env=environment, capture_output=True, text=True)


def test_server_installation_reports_missing_micromamba(tmp_path):
    completed_process = install_servers(tmp_path)
    assert (completed_process.returncode, completed_process.stdout) == (2, "")
    assert "micromamba is needed" in completed_process.stderr


def test_installed_servers_need_no_micromamba(tmp_path):
    programs = tmp_path / "servers/bin"
    programs.mkdir(parents=True)
    for name in ("mongod", "postgres"):
        (programs / name).touch(0o755)
    assert install_servers(tmp_path).stdout == f"{programs}\n"


@pytest.mark.slow
@pytest.mark.servers
def test_benchmark_runs_comparisons_that_need_no_peer(tmp_path):
    require_server(Postgres)
    command = [sys.executable, "-m", "benchmarks.peers", "file", "postgresql", "--rounds=1", "--large=200"]
    completed_process = subprocess.run(
        [*command, f"--directory={tmp_path}"], cwd=ROOT, capture_output=True, text=True
    )
    verdicts = [line.split("|")[-2].strip() for line in completed_process.stdout.splitlines()[2:]]
    assert len(verdicts) == 5, completed_process.stderr
    assert completed_process.returncode == ("MISSED" in verdicts)
