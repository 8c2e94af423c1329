"""`python -m benchmarks`, on toy benchmarks in a folder of their own."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.paths import ROOT

# Notes each trial that it computes. With a file named "kill", it dies in its second trial, and
# takes the runner with it.
COUNTING = """
import os, pathlib, signal
from benchmarks.script import is_quick, trials

def square(n):
    if n == 2 and pathlib.Path("kill").exists():
        pathlib.Path("kill").unlink()
        os.kill(os.getppid(), signal.SIGTERM)
        os._exit(1)
    with open("computed", "a") as file:
        print(n, file=file)
    return n * n

def main():
    print("\\u03c7", trials(square, [(n,) for n in range(1, 3 if is_quick() else 4)]))

main()
"""
OTHERS = {
    "broken": "raise ValueError('no good')",
    "lost_module": "import benchmarks.moved_away",
    "needs_data": "script.skip_without(script.ROOT / 'absent.csv')",
    "needs_package": "import a_package_that_nobody_has",
}


class Toys:
    def __init__(self, root):
        self.root, self.folder = root, root / "benchmarks"
        self.folder.mkdir()
        for name in ("__main__.py", "script.py"):
            shutil.copy(ROOT / "benchmarks" / name, self.folder)
        (self.folder / "counting.py").write_text(COUNTING)

    def run(self, *arguments, module="benchmarks"):
        """Return the finished process, and the trials that it computed."""
        (self.root / "computed").write_text("")
        process = subprocess.run(
            [sys.executable, "-m", module, *arguments],
            cwd=self.root,
            env=os.environ | {"PYTHONIOENCODING": "cp1252"},
            capture_output=True,
            encoding="cp1252",
        )
        return process, (self.root / "computed").read_text().split()

    def kept(self, name, form="full"):
        return (self.root / "build/benchmarks" / form / f"{name}.md").read_text(encoding="utf-8")


@pytest.fixture
def toys(tmp_path):
    return Toys(tmp_path)


def test_a_killed_runner_resumes_at_the_trial_that_was_under_way(toys):
    (toys.root / "kill").touch()
    process, computed = toys.run()
    assert process.returncode and computed == ["1"]
    process, computed = toys.run()
    assert process.returncode == 0 and computed == ["2", "3"]
    assert "χ [1, 4, 9]" in toys.kept("counting") and "of 3" not in toys.kept("counting")
    process, computed = toys.run()
    assert "Finished earlier" in process.stdout and computed == []


def test_the_other_form_and_a_fresh_start_use_no_earlier_trial(toys):
    assert toys.run("--quick")[1] == ["1", "2"]
    assert toys.run()[1] == ["1", "2", "3"]
    assert toys.run("--fresh", "--quick")[1] == ["1", "2"]
    assert toys.run("--fresh", module="benchmarks.counting")[1] == ["1", "2", "3"]
    assert "quick form, commit" in toys.kept("counting", "quick")


def test_results_of_other_code_are_labelled_or_run_again(toys):
    toys.run()
    # Another length, or Python would reuse bytecode that was written in the same second.
    (toys.folder / "counting.py").write_text(COUNTING.replace("n * n", "sum([n, n])"))
    for module in ("benchmarks", "benchmarks.counting"):
        process, computed = toys.run("--any-commit", module=module)
        assert "NOT CURRENT" in process.stdout and computed == []
    assert "from other code" in toys.run()[0].stdout
    assert "[2, 4, 6]" in toys.kept("counting")


def test_what_cannot_run_here_is_skipped_and_what_is_broken_fails(toys):
    for name, line in OTHERS.items():
        text = f"from benchmarks import script\ndef main():\n    {line}\nmain()\n"
        (toys.folder / f"{name}.py").write_text(text)
    process, _ = toys.run()
    assert process.returncode == 1 and "1 of 5 finished" in process.stdout
    assert "Failed: broken, lost_module." in process.stdout
    assert "Skipped: needs_data, needs_package." in process.stdout
    assert "no good" in toys.kept("broken") and "absent.csv" in toys.kept("needs_data")
    assert "a_package_that_nobody_has is not installed" in toys.kept("needs_package")
    assert toys.run("needs_data")[0].returncode == 0
    assert "choose from broken" in toys.run("brokn")[0].stderr
