"""A `Study` from a file, or from a journal's copy of one."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from labloop.core.errors import InputError
from labloop.core.stored import as_stored
from labloop.core.user_code import Locate, files_named
from labloop.study.assembly import assemble
from labloop.study.data.earlier import SkippedRowsWarning
from labloop.study.document import locate_beside, parse_document, read_text, stored_document
from labloop.study.python.objects import Objects, with_objects
from labloop.study.study import Study, StudyInputs

KEEPS_ITS_INPUTS = "\nThe run keeps the inputs that it began with; start a new one."
_WITHHELD = b'raise ImportError("the run is not trusted; open it with --trust, or trust=True")'


def load_study(path: str | Path, overrides: Sequence[str] = ()) -> Study:
    """Read and validate a study file. No device is used.

    Parameters
    ----------
    path
        The study file (TOML).
    overrides
        Changes to the study file, each as ``"KEY=VALUE"``, such as ``"stop.max_hours=2"``.
    """
    path = Path(path)
    return parse_study(read_text(path), str(path), overrides, partial(locate_beside, path))


def as_study(study: Study | Path | str, overrides: Sequence[str] = ()) -> Study:
    """Load a study unless it is loaded already."""
    if not isinstance(study, Study):
        return load_study(study, overrides)
    if overrides:
        raise InputError(
            f"{study.name}: is loaded already; give the overrides to load_study, "
            "or the values to build_study"
        )
    return study


def parse_study(
    text: str,
    source: str,
    overrides: Sequence[str],
    locate: Locate,
    objects: Objects | None = None,
) -> Study:
    """Build a study from its text, and record every file that `locate` is asked for."""
    locate, files = recording(locate)
    document, used, absent = with_objects(parse_document(text, source, overrides), objects or {})
    inputs = StudyInputs(source, text, tuple(overrides), files, used)
    study = assemble(document, source, locate, inputs)
    return replace(study, objections=(*study.objections, *absent))


def recording(locate: Locate) -> tuple[Locate, Mapping[str, bytes]]:
    """Return a `locate` that also reads each file into the table that is returned with it."""
    files: dict[str, bytes] = {}

    def locate_and_record(name: str) -> Path:
        path = locate(name)
        if name not in files:
            files[name] = path.read_bytes()
        return path

    return locate_and_record, files


@contextmanager
def rebuilt_study(inputs: StudyInputs, trusted: bool = True) -> Iterator[Study]:
    """Build a study from copies of its files, which last as long as the block.

    Unless it is `trusted`, its Python is not even unpacked, so that nothing can import it.
    """
    with _scratch_folder() as scratch:

        def unpack(name: str) -> Path:
            if name not in inputs.files:
                raise InputError(f"{inputs.path}: no copy of {name!r} was kept; start a new run")
            content = inputs.files[name]
            if name.endswith(".py") and not trusted:
                content = _WITHHELD
            # A user's code may lean on the modules and data that lie beside it.
            elif name.endswith(".py") and (original := _original(inputs, name)).is_file():
                if original.read_bytes() == content:
                    return original
                if str(original.parent) not in sys.path:
                    sys.path.append(str(original.parent))
            # Only the last part of a name is used, so that no name can lead out of the folder.
            path = Path(scratch, str(list(inputs.files).index(name)), PureWindowsPath(name).name)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
            return path

        def build() -> Study:
            # Skipped rows were reported when the study was first read.
            with warnings.catch_warnings(action="ignore", category=SkippedRowsWarning):
                return parse_study(
                    inputs.text, inputs.path, inputs.overrides, unpack, inputs.objects
                )

        try:
            study = build()
        except InputError as refusal:
            # What an earlier release took still opens, but nothing more is measured with it.
            with as_stored():
                study = build()
            objection = f"{refusal}{KEEPS_ITS_INPUTS}"
            study = replace(study, objections=(*study.objections, objection))
        yield study


@contextmanager
def _scratch_folder() -> Iterator[str]:
    with TemporaryDirectory(prefix="labloop-", ignore_cleanup_errors=True) as scratch:
        try:
            yield scratch
        finally:
            # Importing a file lists its folder, and a notebook may open a run thousands of times.
            if sys.path:  # None while Python shuts down.
                sys.path[:] = [each for each in sys.path if not str(each).startswith(scratch)]


def _original(inputs: StudyInputs, name: str) -> Path:
    return Path(inputs.path).parent / Path(name).expanduser()


def instrument_files(inputs: StudyInputs) -> Iterator[tuple[str, bytes, bool]]:
    """Read the instrument's Python files as they are now, where they still exist.

    Yield each one's name, its content, and whether another of the study's tables uses it too.
    """
    document = stored_document(inputs.text, inputs.path, inputs.overrides)
    names = dict.fromkeys(files_named(document.pop("instrument", {})))
    shared = {_original(inputs, name).resolve() for name in files_named(document)}
    for name in names:
        if _original(inputs, name).is_file():
            path = locate_beside(Path(inputs.path), name)
            yield name, path.read_bytes(), path.resolve() in shared
