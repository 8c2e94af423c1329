"""Whether this account lets the code in a stored study run.

The account's own folder lists a hash of each study that it has run or trusted. Nothing in a run's
folder records trust, so it cannot be forged there. The run may be moved, copied or read-only.
"""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from labloop.core.errors import InputError
from labloop.core.user_code import files_named
from labloop.study.document import stored_document
from labloop.study.study import StudyInputs

# The keys of [instrument] whose Python is imported only when the instrument is opened.
_ONLY_TO_MEASURE = ("function", "make_safe", "devices")
_INSTALLED_VISAS = ("", "@py", "@ivi")


def remember(inputs: StudyInputs) -> None:
    """Trust this study from now on, in whichever run it is stored."""
    try:
        entry = _entry(inputs)
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        entry.touch()
    except OSError as error:
        if _code(inputs, measuring=True):
            warnings.warn(
                f"{error.filename}: cannot be written ({error.strerror}), so opening this run will "
                "need --trust; set LABLOOP_HOME to a folder that only you can write",
                stacklevel=1,
            )


def admit(
    inputs: StudyInputs,
    run: Path,
    trust: bool,
    *,
    measuring: bool = False,
    overrides: Sequence[str] = (),
) -> bool:
    """Return whether a run's study is trusted. Refuse one that is not, if it would run code."""
    if trust:
        remember(inputs)
    # Unlike Path's method, this one answers for a folder that cannot be read.
    if trust or os.path.isfile(_entry(inputs)):  # noqa: PTH113
        return True
    inputs = replace(inputs, overrides=(*inputs.overrides, *overrides))
    if not _code(inputs, measuring):
        return False
    listed = "".join(f"\n  {each}" for each in _code(inputs, measuring=True))
    raise InputError(
        f"{run}: this account has no record of making this run on this PC. Opening it would run "
        f"this code, with all your permissions:{listed}\n"
        "If you made the run or trust its author, repeat the command once with --trust (in Python, "
        "trust=True). `labloop status` needs no trust. To read the code, use Journal(RUN).files()."
    )


def _entry(inputs: StudyInputs) -> Path:
    files = {name: hashlib.sha256(content).hexdigest() for name, content in inputs.files.items()}
    # The path counts, since modules are imported from beside the study's file.
    study = json.dumps([inputs.path, inputs.text, inputs.overrides, files], sort_keys=True)
    home = Path(os.environ.get("LABLOOP_HOME") or Path.home() / ".labloop")
    return home / "trusted" / hashlib.sha256(study.encode()).hexdigest()


def _code(inputs: StudyInputs, measuring: bool) -> list[str]:
    """List the code that a study would run: to measure, or else only to analyse."""
    document = stored_document(inputs.text, inputs.path, inputs.overrides)
    instrument = document.get("instrument")
    if not measuring and isinstance(instrument, dict):
        document["instrument"] = {k: v for k, v in instrument.items() if k not in _ONLY_TO_MEASURE}
    # A plug-in may name its files in a way of its own.
    stored = [name for name in inputs.files if name.endswith(".py") and measuring]
    names = dict.fromkeys([*files_named(document), *stored])
    found = [f"the Python file {name!r}" for name in names]
    if found:
        found.append(f"anything that this imports, also from the folder of {inputs.path!r}")
    for address in _values(document.get("inference"), "dask"):
        found.append(f"whatever the Dask scheduler at {address!r} sends back")
    for library in _values(instrument, "visa_library") if measuring else ():
        if library not in _INSTALLED_VISAS:
            found.append(f"the VISA library {library!r}")
    return found


def _values(table: object, key: str) -> Iterator[object]:
    """Yield the values of a key in a table, and in the tables within it."""
    if isinstance(table, Mapping):
        for name, value in table.items():
            yield from [value] if name == key else _values(value, key)
