"""A study from Python objects, as the tables and the text that a study file would give."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

from labloop.core.errors import InputError
from labloop.models.scipy_priors import formula_of, is_scipy_distribution
from labloop.study.assembly import assemble
from labloop.study.document import locate_beside, stored_document
from labloop.study.load import recording
from labloop.study.python.objects import BUILT_IN_PYTHON, Place, dotted, without_objects
from labloop.study.study import Study, StudyInputs
from labloop.tables.frames import csv_of, is_frame

# Stands for the study file, in the working directory.
_SOURCE = "study"
# The keys of [instrument] that hold whatever the instrument is.
_KEPT_KEYS = ("seconds", "timeout_s", "noise")


def build_study(
    *, design: Mapping[str, object], hypotheses: Mapping[str, object], **tables: object
) -> Study:
    """Build a study from Python objects, with one keyword for each table of a study file.

    A hypothesis may be a `pymc.Model`, or a table whose `function` is a Python callable. A prior
    may be a SciPy distribution, and `measurements` a DataFrame. `instrument` may be a function,
    or an object with `measure` and `make_safe`. Paths are relative to the working directory.

    Returns
    -------
    Study
        It can be used wherever a study file can, as in `run` or `Campaign`.
    """
    stated = {"design": design, "hypotheses": {k: _hypothesis(v) for k, v in hypotheses.items()}}
    if (instrument := tables.get("instrument")) is not None:
        tables["instrument"] = instrument_table(instrument)
    if (earlier := tables.get("measurements")) is not None:
        entries = earlier if isinstance(earlier, list | tuple) else [earlier]
        tables["measurements"] = [{"file": e} if is_frame(e) else e for e in entries]
    frames: dict[str, Path] = {}
    locate, files = recording(lambda name: frames.get(name) or locate_beside(Path(_SOURCE), name))
    with TemporaryDirectory(prefix="labloop-", ignore_cleanup_errors=True) as scratch:

        def save(text: str) -> str:
            name = f"DataFrame {len(frames) + 1}"
            frames[name] = Path(scratch, name)
            frames[name].write_text(text, encoding="utf-8", newline="")
            return name

        document = _plain({**stated, **tables}, (), save)
        assert isinstance(document, dict)
        marked, objects = without_objects(document)
        inputs = StudyInputs(str(Path(_SOURCE).absolute()), text_of(marked), (), files, objects)
        try:
            return assemble(document, _SOURCE, locate, inputs)
        except InputError as error:
            raise InputError(str(error).replace(scratch + os.sep, "")) from None


def text_of(tables: Mapping[str, object]) -> str:
    return BUILT_IN_PYTHON + tomli_w.dumps(tables)


def _hypothesis(value: object) -> object:
    if not isinstance(value, Mapping):
        is_model = type(value).__module__.startswith("pymc") or callable(value)
        return {"pymc": value} if is_model else value
    if callable(value.get("mean")) and "function" not in value:
        return {"function" if key == "mean" else key: each for key, each in value.items()}
    return value


def instrument_table(instrument: object) -> Mapping[str, object]:
    """Return the [instrument] table for a function, an object, or a table that names either."""
    if isinstance(instrument, str | int | float | list | tuple):
        raise InputError(
            "instrument: give an object with measure and make_safe methods, a function, or a "
            f'table such as {{"kind": "manual"}} (found {instrument!r:.60})'
        )
    if not isinstance(instrument, Mapping):
        has_methods = any(hasattr(instrument, name) for name in ("measure", "make_safe"))
        instrument = {
            "function" if callable(instrument) and not has_methods else "object": instrument
        }
    assert isinstance(instrument, Mapping)
    return (
        {"kind": "python", **instrument} if {"function", "object"} & {*instrument} else instrument
    )


def with_instrument(inputs: StudyInputs, instrument: object) -> StudyInputs:
    """Give a study another instrument, by an override if its table then reads differently."""
    now = stored_document(inputs.text, inputs.path, inputs.overrides).get("instrument")
    kept = {key: now[key] for key in _KEPT_KEYS if key in now} if isinstance(now, dict) else {}
    marked, objects = without_objects({"instrument": {**kept, **instrument_table(instrument)}})
    table = marked["instrument"]
    overrides = () if table == now else (f"instrument={_inline(table)}",)
    models = inputs.without_instrument().objects
    return replace(inputs, overrides=(*inputs.overrides, *overrides), objects={**models, **objects})


def _inline(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{_inline(key)} = {_inline(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _plain(value: object, place: Place, save: Callable[[str], str]) -> object:
    """Turn whatever a study file could state into its plain form. A key with None is left out."""
    if place[:2] in (("instrument", "object"), ("instrument", "function")):
        return value
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise InputError(f"{_SOURCE}: {dotted(place)}: a key must be text (found {odd[0]!r})")
        return {k: _plain(v, (*place, k), save) for k, v in value.items() if v is not None}
    if is_frame(value):
        return save(csv_of(value))
    if is_scipy_distribution(value):
        return formula_of(value, f"{_SOURCE}: {dotted(place)}")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(each, (*place, index), save) for index, each in enumerate(value)]
    return value
