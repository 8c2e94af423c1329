"""Reproduce every figure in docs/figures, one benchmark after another, each in its own process."""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.script import is_quick

FOLDER = Path(__file__).parent


def main():
    scripts = [
        path for path in sorted(FOLDER.glob("[a-z]*.py")) if b"\ndef main(" in path.read_bytes()
    ]
    flags = ["--quick"] * is_quick()
    failed = []
    for script in scripts:
        print(f"\n## {script.stem}\n", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{script.stem}", *flags]
        start = time.monotonic()
        if subprocess.run(
            command, cwd=FOLDER.parent, env=os.environ | {"OMP_NUM_THREADS": "1"}
        ).returncode:
            failed.append(script.stem)
        print(f"{script.stem} took {time.monotonic() - start:.0f} s.", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


main()
