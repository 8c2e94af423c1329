"""What every benchmark does: take `--quick`, keep finished trials, and print Markdown tables."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from functools import cache
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[1]
# What a figure can depend on. A change to the manual leaves every result current.
CODE_FOLDERS = ("labloop", "drivers", "simulators", "config", "benchmarks", "tests")
# The exit status of a benchmark that cannot run here, as in Automake.
SKIPPED = 77


def common_options(quick="small samples"):
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--quick", action="store_true", help=quick)
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument("--fresh", action="store_true", help="use no earlier result")
    earlier.add_argument(
        "--any-commit", action="store_true", help="also use earlier results of other code"
    )
    return parser


def options_parser(quick="small samples"):
    # On Windows, output to a file has a code page that lacks Greek letters.
    sys.stdout.reconfigure(errors="replace")
    return argparse.ArgumentParser(
        description=sys.modules["__main__"].__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[common_options(quick)],
        allow_abbrev=False,
    )


def is_quick():
    return options_parser().parse_args().quick


def skip_without(path):
    """End the benchmark as skipped if a file or folder of public data is absent."""
    if not path.exists():
        print(f"Skipped: this needs {path}, which is not part of the repository.")
        sys.exit(SKIPPED)


def print_table(header, rows):
    """Print each row as it comes, since some take minutes."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


@cache
def present_code():
    """Return the commit, for people, and a digest of the files, which sees uncommitted changes."""
    digest = hashlib.sha256()
    for path in sorted(path for folder in CODE_FOLDERS for path in (ROOT / folder).rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.relative_to(ROOT).as_posix().encode() + path.read_bytes())
    try:
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        commit = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except OSError:
        commit = ""
    return {"commit": commit or "unknown", "digest": digest.hexdigest()}


def results_folder(quick):
    return ROOT / "build" / "benchmarks" / ("quick" if quick else "full")


def save_result(path, **result):
    """Write a result with the code that made it. A kill leaves either all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(present_code() | result, default=lambda array: array.tolist())
    part = path.with_suffix(f".{os.getpid()}.part")
    part.write_text(text, encoding="utf-8")
    part.replace(path)


def read_result(path):
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return None


def is_current(result):
    return result["digest"] == present_code()["digest"]


def trial(function, *arguments):
    """Return `function(*arguments)`, computed once, so that an interrupted benchmark can resume.

    The arguments must say all that the result depends on, apart from the code. They and the result
    must fit in JSON. The result always comes back as JSON gives it: tuples and arrays as lists.
    """
    options, folder = _trial_store()
    key = json.dumps([function.__name__, *arguments])
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    earlier = read_result(path)
    if earlier and is_current(earlier):
        return earlier["value"]
    if earlier and options.any_commit:
        _say_once(f"Some trials are NOT CURRENT: they are from commit {earlier['commit']}.")
        return earlier["value"]
    if earlier:
        _say_once(f"Trials of other code (commit {earlier['commit']}) are run again.", sys.stderr)
    save_result(path, trial=key, value=function(*arguments))
    return read_result(path)["value"]


def trials(function, cases):
    """Return the `trial` of each case, which is a tuple of arguments, and show progress."""
    cases, results = list(cases), []
    for case in cases:
        show_progress(len(results), len(cases))
        results.append(trial(function, *case))
    show_progress(len(cases), len(cases))
    return results


def show_progress(done, total):
    line = f"{done} of {total}"
    print(line if done < total else " " * len(line), end="\r", file=sys.stderr, flush=True)


@cache
def _trial_store():
    options = common_options().parse_known_args()[0]
    folder = results_folder(options.quick) / Path(sys.argv[0]).stem
    for path in folder.glob("*.json") if options.fresh else ():
        path.unlink()
    if kept := len(list(folder.glob("*.json"))):
        print(f"Resuming with {kept} finished trials. --fresh starts again.", file=sys.stderr)
    return options, folder


@cache
def _say_once(text, stream=None):
    print(text, end="\n\n", file=stream, flush=True)


# Take the digest now: files that are edited during a long run are not the code that is running.
present_code()
