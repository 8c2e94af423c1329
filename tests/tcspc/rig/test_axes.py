import pytest
from labloop_drivers.catalogue import DRIVERS

import labloop
from labloop.core.errors import InputError
from labloop.instruments.devices import MONOCHROMATORS
from labloop.tcspc.rig import axes
from labloop.tcspc.rig.axes import AXES, Axis, Travel
from labloop.tcspc.rig.timing import Timing
from tests.campaign.studies import write
from tests.drivers.rigs import VARIABLES, at, make_context, make_rig
from tests.reports.runs import DECAYS, make_run


def with_variable(name):
    return DECAYS.replace("[design]", f"[design]\n{name} = {{ choices = [20, 30] }}")


@pytest.mark.parametrize(
    ("name", "hint"),
    [("temperature_C", "did you mean 'temperature_c'"), ("slit", "choose from exc")],
)
def test_a_variable_that_nothing_sets_is_refused_but_its_run_opens(tmp_path, name, hint):
    with (
        labloop.open_run(make_run(tmp_path, with_variable(name))) as run,
        pytest.raises(InputError, match=f"design.{name}: no device .*{hint}"),
    ):
        run.study.require_measurable()
    with pytest.raises(InputError, match=name):
        labloop.rehearse(tmp_path / "study.toml", runs=1)


@pytest.mark.parametrize(
    "text", [with_variable("temperature_c"), DECAYS + "[instrument.devices.thermostat]\n"]
)
def test_a_thermostat_is_welcome_with_or_without_its_variable(tmp_path, text):
    study = labloop.load_study(write(tmp_path, text=text))
    assert study.objections == () and "thermostat" in study.rig._fittings


def test_the_cost_is_the_sum_over_the_axes_that_change():
    timing, start = Timing(), at(temperature_c=30.0)
    assert timing.seconds(start, start) == 2 + 4
    # Only the temperature has a known value before the run.
    assert timing.seconds(None, start) == pytest.approx(6 + 2 * 0.3 + 5 + 180 + 60 * 8 / 4)
    moved = at(emission_nm=525, sample="blank", temperature_c=26.0)
    assert timing.seconds(start, moved) == pytest.approx(6 + (0.3 + 0.5) + 5 + (180 + 60))


def test_the_monochromators_are_the_axes_that_move():
    assert MONOCHROMATORS.items() <= {(a.role, a.name) for a in AXES if a.drive == "move"}


def test_a_new_variable_is_one_declaration_and_its_driver(monkeypatch):
    turning = Axis("angle_deg", "stage", "move", lambda _: (0, 180), lambda _: Travel(1, 30))
    monkeypatch.setattr(axes, "AXES", [*AXES, turning])
    context = make_context((*VARIABLES, "angle_deg"))
    with pytest.raises(InputError, match="add .*stage"):
        make_rig(False, context=context)

    # The driver: any device with `move_to`.
    monkeypatch.setitem(DRIVERS, "stage", DRIVERS["emission"])
    rig = make_rig(context=context)
    assert rig.objections == ()
    assert rig.seconds(at(angle_deg=0), at(angle_deg=90)) == 6 + 1 + 3
    (broken,) = [each.rule for each in rig.constraints if not each.allows(at(angle_deg=200))]
    assert "angle_deg between 0 and 180" in broken
    assert ("stage", 90) in axes.targets(at(angle_deg=90), "move")
