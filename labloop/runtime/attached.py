"""Python objects that a journal cannot store, which this process keeps for their runs.

Only models are remembered. An instrument must be passed again each time that it is used.
"""

from collections.abc import Mapping

from labloop.core.errors import InputError
from labloop.runtime.journal.reader import Header, Journal
from labloop.study.document import stored_document
from labloop.study.python.keeping import changed_model, python_models
from labloop.study.python.objects import Objects, Place, dotted, of_instrument, with_objects
from labloop.study.study import Study, StudyInputs

BUDGET = ("max_measurements", "max_hours")
_REANALYSE = "To analyse the same data in another way, use `labloop.reanalyse`"

_models: dict[tuple[float, int], Objects] = {}


def keep_models(header: Header, inputs: StudyInputs) -> None:
    _models[header.created, header.seed] = inputs.without_instrument().objects


def models_of(header: Header) -> Objects:
    return _models.get((header.created, header.seed), {})


def attach(journal: Journal, study: Study) -> None:
    """Take a run's models from the study that it began with. Refuse any other study."""
    header, given = journal.header, study.inputs
    then, now = (_judged_by(each.text, header.source) for each in (header, given))
    for place in {**then, **now}:
        if then.get(place) != now.get(place):
            raise InputError(
                f"{journal.folder}: the run began with {dotted(place)} = {then.get(place)!r:.80}, "
                f"but this study has {now.get(place)!r:.80}; pass the study as it was. {_REANALYSE}"
            )
    require_same_models(study, journal)
    keep_models(header, given)


def changed_budget(header: Header, study: Study) -> list[str]:
    """Return an override for each budget that the study has changed since the run began."""
    then, now = (_table(each.text, "stop") for each in (header, study.inputs))
    return [
        f"stop.{key}={now[key]}"
        for key in BUDGET
        if now.get(key) not in (None, then.get(key), header.limits[key])
    ]


def live_instrument(study: Study) -> object:
    """Return a study's [instrument] table with its objects, or None if it has none."""
    inputs = study.inputs
    if not any(map(of_instrument, inputs.objects)):
        return None
    document = stored_document(inputs.text, inputs.path, inputs.overrides)
    return with_objects(document, inputs.objects)[0]["instrument"]


def _table(text: str, name: str) -> Mapping[str, object]:
    table = stored_document(text, "the study", ()).get(name)
    return table if isinstance(table, dict) else {}


def require_same_models(study: Study, journal: Journal) -> None:
    names = python_models(study.inputs)
    if names and (name := changed_model(study, names, journal.files())):
        raise InputError(
            f"{journal.folder}: the model of {name!r} no longer predicts what it did when the run "
            f"began; restore it, and any variable that it reads. {_REANALYSE}"
        )


def _judged_by(text: str, source: str) -> dict[Place, object]:
    """Return each value of a study except its instrument, its budget and its models' code."""
    values: dict[Place, object] = {}

    def add(value: object, place: Place) -> None:
        match place:
            case ("instrument",) | ("hypotheses", _, "function" | "pymc"):
                return
            case ("stop", key) if key in BUDGET:
                return
        if isinstance(value, Mapping):
            for key, each in value.items():
                add(each, (*place, key))
        else:
            values[place] = value

    add(stored_document(text, source, ()), ())
    return values
