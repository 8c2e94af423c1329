"""Rerun the benchmarks behind docs/figures.md, one after another, each in its own process.

The output of each is kept in build/benchmarks, under the commit that made it. After an
interruption, give the same command again: finished benchmarks and trials are not repeated, unless
the code has changed. The quick form and the full form keep separate results.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict

from benchmarks import script


def benchmark_names():
    paths = sorted((script.ROOT / "benchmarks").glob("[a-z]*.py"))
    return [path.stem for path in paths if b"\ndef main(" in path.read_bytes()]


def execute(name, quick):
    """Show a benchmark's output as it comes. Return its exit status, and the output."""
    command = [sys.executable, "-u", "-m", f"benchmarks.{name}", *["--quick"] * quick]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONIOENCODING": "utf-8"}
    streams, pieces = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}, []
    with subprocess.Popen(command, cwd=script.ROOT, env=environment, **streams) as process:
        while piece := process.stdout.read1():
            pieces.append(piece)
            print(piece.decode(errors="replace"), end="", flush=True)
    output = b"".join(pieces).decode(errors="replace").replace("\r\n", "\n")
    # What a lone carriage return ends is a count of progress.
    return process.returncode, re.sub(r"(?m)^.*\r", "", output)


def absent_package(output):
    found = re.search(r"\nModuleNotFoundError: No module named '(\w+)'\n\Z", output)
    return found[1] if found else None


def run(name, quick):
    """Run one benchmark, keep its output, and return how it ended."""
    folder, commit = script.results_folder(quick), script.present_code()["commit"]
    for suffix in (".json", ".md"):
        (folder / f"{name}{suffix}").unlink(missing_ok=True)
    start = time.monotonic()
    status, output = execute(name, quick)
    ending = {0: "finished", script.SKIPPED: "skipped"}.get(status, "failed")
    if ending == "failed" and (package := absent_package(output)):
        ending, output = "skipped", f"Skipped: the package {package} is not installed.\n"
        print(output)
    label = f"{name}, {folder.name} form, commit {commit}: {ending}"
    label += f" after {time.monotonic() - start:.0f} s"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.md").write_text(f"# {label}\n\n{output}", encoding="utf-8")
    if ending == "finished":
        script.save_result(folder / f"{name}.json")
    print(f"{label}.")
    return ending


def resume(name, options):
    """Run a benchmark unless an earlier result will do, and return how it ended."""
    script.present_code.cache_clear()  # Hours may have passed since the last benchmark began.
    folder = script.results_folder(options.quick)
    earlier = (folder / f"{name}.md").exists() and script.read_result(folder / f"{name}.json")
    if earlier and script.is_current(earlier):
        print(f"Finished earlier, with the same code (commit {earlier['commit']}).")
        return "finished"
    if earlier and options.any_commit:
        print(f"NOT CURRENT: the result is from other code (commit {earlier['commit']}).")
        return "kept from other code"
    if earlier:
        print(f"The earlier result is from other code (commit {earlier['commit']}). Running again.")
    return run(name, options.quick)


def main():
    known = benchmark_names()
    parser = script.options_parser("small samples, which show that the benchmarks work")
    parser.prog = "python -m benchmarks"
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(known)}")
    names, folder = (
        list(dict.fromkeys(options.names or known)),
        script.results_folder(options.quick),
    )
    # All are cleared now, so that an interrupted fresh start can be resumed.
    for name in names if options.fresh else ():
        (folder / f"{name}.json").unlink(missing_ok=True)
        (folder / f"{name}.md").unlink(missing_ok=True)
        if (folder / name).exists():
            shutil.rmtree(folder / name)
    endings = defaultdict(list)
    try:
        for number, name in enumerate(names, 1):
            print(f"\n## {name} ({number} of {len(names)})\n", flush=True)
            endings[resume(name, options)].append(name)
    except KeyboardInterrupt:
        sys.exit("\nInterrupted. To resume, give the same command, without --fresh.")
    print(f"\n{len(endings.pop('finished', []))} of {len(names)} finished. Output is in {folder}.")
    for ending, each in endings.items():
        print(f"{ending.capitalize()}: {', '.join(each)}.")
    sys.exit("failed" in endings)


if __name__ == "__main__":
    main()
