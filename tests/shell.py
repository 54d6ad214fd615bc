import os
import subprocess
import sysconfig


def run_shell(script, working_directory, stderr=subprocess.STDOUT):
    """Run a shell script with the kit under test first on PATH."""
    search_path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    return subprocess.run(
        ["sh", "-ec", script],
        cwd=working_directory,
        env={**os.environ, "PATH": search_path},
        stdout=subprocess.PIPE,
        stderr=stderr,
        encoding="utf-8",
        timeout=900,
    )


def run_shell_checked(script, working_directory):
    completed_process = run_shell(script, working_directory)
    assert completed_process.returncode == 0, completed_process.stdout
    return completed_process.stdout
