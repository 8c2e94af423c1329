"""What a series must measure first, and the settings that it must keep away from."""

from collections.abc import Iterator, Mapping, Sequence

from labloop.core.errors import InputError
from labloop.core.measurement import EXPOSURE, SAMPLE, Setting
from labloop.core.space import Constraint, Space
from labloop.design.settings import distinct, levels, with_exposure
from labloop.models.scopes import Level
from labloop.tcspc.facts import POLARISER, TEMPERATURE
from labloop.tcspc.laws.anisotropy import MAGIC_ANGLE_DEG
from labloop.tcspc.questions.series import Series
from labloop.tcspc.rig.axes import ROOM_C
from labloop.tcspc.sections import DYE_CONTROLS, PhotonStudy

# The allowance for polarisation at the magic angle covers this much.
_MAGIC_WITHIN_DEG = 1.0
# A first look at each level. The search then decides where more light is needed.
_GLANCE_S = 3.0


def _nearest(space: Space, name: str, wanted: float) -> float:
    return min(map(float, levels(space.variables[name], 1000)), key=lambda v: abs(v - wanted))


def _role(study: PhotonStudy, setting: Setting) -> str:
    return study.samples.get(str(setting.get(SAMPLE)), "main")


def constraints(study: PhotonStudy, series: Series, space: Space) -> Iterator[Constraint]:
    if TEMPERATURE in space.variables and "reference" in study.samples.values():
        room_c = _nearest(space, TEMPERATURE, ROOM_C)
        yield Constraint(
            f"the reference dye stays at {room_c:g} °C, since its lifetime too would change",
            lambda s: _role(study, s) != "reference" or s[TEMPERATURE] == room_c,
        )
    if study.fret and series.turns_polariser:
        if abs(_nearest(space, POLARISER, MAGIC_ANGLE_DEG) - MAGIC_ANGLE_DEG) > _MAGIC_WITHIN_DEG:
            raise InputError(
                f"{study.source}: design.{POLARISER}: the pair is measured at the magic angle; "
                "add it, as in { choices = [0, 54.7, 90] }"
            )
        yield Constraint(
            "the pair is measured at the magic angle, 54.7 degrees",
            lambda s: (
                _role(study, s) != "main"
                or abs(float(s[POLARISER]) - MAGIC_ANGLE_DEG) <= _MAGIC_WITHIN_DEG
            ),
        )


def series_opening(
    study: PhotonStudy,
    series: Series,
    space: Space,
    scoped: Mapping[str, Sequence[Level]],
    each_sample: Sequence[Setting],
) -> list[Setting]:
    """Extend each sample's first setting over the series. `scoped` is measured at every level."""
    opening = list(each_sample)
    if TEMPERATURE in space.variables:
        opening = [{**s, TEMPERATURE: _nearest(space, TEMPERATURE, ROOM_C)} for s in opening]
    if study.carried and not any(SAMPLE in h.scopes.values() for h in study.hypotheses.values()):
        # The law links the cuvettes, so the search may choose among them.
        mains = [s for s in opening if _role(study, s) == "main"]
        weakest = min(mains, key=lambda s: [v[str(s[SAMPLE])] for v in study.carried.values()])
        opening = [s for s in opening if s not in mains or s is weakest]
    if series.turns_polariser:
        opening = [
            {**s, POLARISER: _nearest(space, POLARISER, angle_deg)}
            for s in opening
            for angle_deg in _angles_deg(_role(study, s), bool(study.fret))
        ]
    for name, values in scoped.items():
        opening = [
            each
            for s in opening
            for each in (_scan(space, s, name, values) if _role(study, s) == "main" else [s])
        ]
    return distinct(each for each in opening if space.objection(each) is None)


def _angles_deg(role: str, is_pair: bool) -> tuple[float, ...]:
    """The reference dye turns at once, so its two rates measure G."""
    shows_anisotropy = role in DYE_CONTROLS or (role == "main" and not is_pair)
    return (0, 90) if shows_anisotropy or role == "reference" else (MAGIC_ANGLE_DEG,)


def _scan(space: Space, first: Setting, name: str, values: Sequence[Level]) -> list[Setting]:
    if EXPOSURE in first:
        first = with_exposure(space, first, _GLANCE_S)
    return [{**first, name: value} for value in values]
