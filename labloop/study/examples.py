"""The example studies, and starting a study from one of them or from a PEtab problem."""

import tomllib
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TypedDict

from labloop.core.errors import InputError, did_you_mean
from labloop.core.user_code import strings_in

_PACKAGE = Path(__file__).parent.parent
# The wheel carries config/ as labloop/examples.
HOME = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "config"


class ImportedProblem(TypedDict):
    """`nominal_nll` is the negative log-likelihood at the nominal values; None if there is none."""

    study: Path
    files: list[Path]
    nominal_nll: float | None


def examples() -> dict[str, Path]:
    """Return each example's file, by a name such as "fret" or "rigs/picoquant"."""
    paths = sorted(HOME.rglob("*.toml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(HOME).with_suffix("").as_posix(): path for path in paths}


def init(example: Path | str, directory: Path | str = ".") -> list[Path] | ImportedProblem:
    """Start a study from an example's name, or from the YAML file of a PEtab problem.

    The files are written into `directory`. An existing file is never overwritten.

    Returns
    -------
    list of Path, or dict
        For an example, the files, with the study first. For a PEtab problem, a dictionary with
        ``study``, ``files`` and ``nominal_nll``, the negative log-likelihood at the nominal values.
    """
    if Path(example).suffix.lower() not in (".yaml", ".yml"):
        return _write(_example_files(str(example)), Path(directory))
    if find_spec("petab") is None:
        raise InputError(f'{example}: PEtab is not installed; run pip install "labloop[petab]"')
    from labloop.study.petab.conversion import convert

    contents, nominal_nll = convert(Path(example))
    files = _write(contents, Path(directory))
    return {"study": files[0], "files": files, "nominal_nll": nominal_nll}


def _example_files(example: str) -> dict[str, bytes]:
    known, name = examples(), example.lower().removesuffix(".toml")
    if name not in known:
        raise InputError(f"there is no example {example!r}; {did_you_mean(name, known)}")
    study = known[name]
    words = strings_in(tomllib.loads(study.read_text(encoding="utf-8")))
    # Python objects are named as "model.py:function".
    named = {word.partition(":")[0] for word in words}
    beside = (path for path in sorted(study.parent.rglob("*")) if path.is_file())
    sources = [study, *(p for p in beside if p.relative_to(study.parent).as_posix() in named)]
    return {path.relative_to(study.parent).as_posix(): path.read_bytes() for path in sources}


def _write(contents: Mapping[str, bytes], directory: Path) -> list[Path]:
    copies = {directory / name: content for name, content in contents.items()}
    for copy, content in copies.items():
        if copy.exists() and copy.read_bytes() != content:
            raise InputError(
                f"{copy}: this file already exists, and labloop will not overwrite it; give "
                "another folder"
            )
    for copy, content in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
    return list(copies)
