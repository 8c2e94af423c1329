"""What a run keeps of models that are Python objects: their source, and what they predict.

A function is copied as text where that can be done, and the run then uses the copy. Any other
model must be given again when the run is opened, and is known by its predictions.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from labloop.core.errors import InputError
from labloop.core.function_source import source_of
from labloop.core.measurement import FloatArray, Setting
from labloop.design.settings import random_setting
from labloop.models.function import RESULT, FunctionModel
from labloop.models.parametric import ParametricHypothesis
from labloop.models.readings import columns_of
from labloop.study.document import stored_document
from labloop.study.load import rebuilt_study
from labloop.study.python.building import text_of
from labloop.study.study import Study, StudyInputs

PREDICTIONS = "predictions.json"
_SETTINGS, _DRAWS = 32, 8
# Another machine's arithmetic may differ by this share.
_TOLERANCE = 1e-7


def for_keeping(study: Study) -> StudyInputs:
    """Return the inputs that a run stores. Their `objects` are those that could not be copied."""
    inputs = study.inputs
    if not (names := python_models(inputs)):
        return inputs
    rng = np.random.default_rng(0)
    settings = [
        dict(random_setting(replace(study.space, once=False), rng)) for _ in range(_SETTINGS)
    ]
    known = {}
    for name, model in _models(study, names).items():
        draws = model.parameters(model.sample_prior(_DRAWS, rng))
        known[name] = {
            "settings": settings,
            "parameters": {key: values.tolist() for key, values in draws.items()},
            "outputs": _outputs(model, draws, settings).tolist(),
        }
    inputs = replace(inputs, files={**inputs.files, PREDICTIONS: json.dumps(known).encode()})
    for name in known:
        inputs = _with_copy(inputs, name, f"hypothesis_{study.names.index(name) + 1}.py") or inputs
    return inputs


def python_models(inputs: StudyInputs) -> set[str]:
    """Name the hypotheses that hold an object."""
    return {str(place[1]) for place in inputs.objects if place[0] == "hypotheses"}


def changed_model(study: Study, names: Collection[str], files: Mapping[str, bytes]) -> str | None:
    """Name one of these hypotheses that no longer predicts what the run's `files` say it did."""
    known = json.loads(files.get(PREDICTIONS, "{}"))
    for name, model in _models(study, known.keys() & names).items():
        draws = {key: np.array(values) for key, values in known[name]["parameters"].items()}
        try:
            now, then = _outputs(model, draws, known[name]["settings"]), known[name]["outputs"]
        except KeyError:  # It has other parameters.
            return name
        if len(now) != len(then) or not np.allclose(now, then, _TOLERANCE, 0, equal_nan=True):
            return name
    return None


def _models(study: Study, names: Collection[str]) -> dict[str, ParametricHypothesis]:
    return {
        each.name: each
        for each in study.analysis.hypotheses
        if each.name in names and isinstance(each, ParametricHypothesis)
    }


def _outputs(
    model: ParametricHypothesis, draws: Mapping[str, FloatArray], settings: Sequence[Setting]
) -> FloatArray:
    """Return all that the object decides: its predictions and, for a PyMC model, its prior too."""
    mechanism = model.equations.mechanism
    assert mechanism
    columns, _ = columns_of(settings, model.variables)
    outputs = list(mechanism.bind(draws, frozenset({RESULT}), False)(columns).values())
    if not isinstance(mechanism, FunctionModel):
        outputs.append(model.log_prior(model.priors.unconstrain(draws)))
    return np.concatenate([each.ravel() for each in outputs])


def _with_copy(inputs: StudyInputs, name: str, file: str) -> StudyInputs | None:
    """Put a copy of a hypothesis's function in its place, if the copy gives the same results."""
    objects = dict(inputs.objects)
    function = objects.pop(("hypotheses", name, "function"), None)
    if function is None or file in inputs.files or not (source := source_of(function)):
        return None
    document = stored_document(inputs.text, inputs.path, ())
    cast(Any, document)["hypotheses"][name]["function"] = f"{file}:{source[1]}"
    files = {**inputs.files, file: source[0].encode()}
    copied = replace(inputs, text=text_of(document), files=files, objects=objects)
    try:
        with rebuilt_study(copied) as study:
            return None if changed_model(study, [name], files) else copied
    except InputError:
        return None
