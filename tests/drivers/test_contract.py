"""What every driver must do, checked against the bench behind its simulator."""

import ast
import gc
import inspect
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from labloop_drivers.catalogue import DRIVERS
from labloop_simulators.devices.becker_hickl import SYNC_FREQ_DIV, Spcm
from labloop_simulators.library import RemoteLibrary
from labloop_simulators.server import Server
from labloop_simulators.stage import RemoteStage

from labloop.core.errors import InstrumentError
from labloop.instruments.devices import DeviceError, TimeAxis
from tests.drivers.foreign import FPU60, adapted_fpu60, adapted_on, answers_every_command
from tests.drivers.makers import snapi_modules, swabian_modules
from tests.drivers.rigs import (
    CARD_BINS,
    CARDS,
    ELLIPTECS,
    FILTERS,
    TEXT_SHUTTER,
    make_rig,
    seed_with,
)

MAKERS = {"picoquant": snapi_modules, "swabian": swabian_modules}
ALL = [(role, model) for role in DRIVERS if role != "emission" for model in DRIVERS[role]]
POSITIONERS = ("attenuator", "changer", "filter_wheel")
# Each seed gives the simulators other habits.
SEEDS = range(4)
EARLY = {"centre_ns": 1.0, "sd_ns": 0.1}


def models(role):
    return pytest.mark.parametrize("model", DRIVERS[role])


def table_of(role, model):
    """Return the table of the simulated device that this model's driver talks to."""
    if model in MAKERS or model == "python":
        return FPU60 if role == "shutter" else {}
    tables = CARDS | {"text": TEXT_SHUTTER, "elliptec": ELLIPTECS.get(role)}
    return tables.get(model, {"model": model})


@pytest.fixture
def plugged(monkeypatch):
    @contextmanager
    def plug(role, model, seed=0, faults=None, habits=None, unit=None, **section):
        driver, table = DRIVERS[role][model], table_of(role, model)
        bins = CARD_BINS if model in CARDS else {"bins": 200}
        section |= {"emission_filters": FILTERS} if role == "filter_wheel" else {}
        rig = make_rig(faults=faults, devices={role: table}, **bins | section)
        if table is FPU60:
            driver, habits = adapted_fpu60, answers_every_command
        if habits:
            seed = seed_with(rig, role, habits)
        bench = rig._simulation.bench(seed)
        axis, wait_s = bench.layout.axis, 0.05 if faults else 10.0
        with ExitStack() as stack:
            if model in MAKERS:
                for name, module in MAKERS[model](bench, **unit or {}).items():
                    monkeypatch.setitem(sys.modules, name, module)
                device = driver(driver.Options(serial="1234"), axis, bench)
            elif not table:
                device = adapted_on(bench, role)
            else:
                simulated = rig._simulation.devices(bench, seed)[role]
                vars(simulated).update(unit or {})
                server = Server(bench, {role: simulated}, np.random.default_rng(seed))
                stack.enter_context(server.running())
                clock = stack.enter_context(RemoteStage(server.addresses))
                options, address = rig._fittings[role].options, server.addresses[role]
                if model in CARDS:
                    library = stack.enter_context(RemoteLibrary(type(simulated), address, wait_s))
                    device = driver(options, axis, clock, library)
                else:
                    where = {"address": address, "visa_library": "@py", "timeout_s": wait_s}
                    device = driver(options.model_copy(update=where), axis, clock)
            stack.callback(device.close)
            yield device, bench

    return plug


@pytest.mark.parametrize(("role", "model"), ALL)
def test_reconnecting_gives_the_same_identity_and_moves_nothing(plugged, role, model):
    with plugged(role, model) as (device, bench):
        bench.set_shutter(False)
        identity = device.connect()
        assert identity.isprintable() and identity == device.connect()
        assert not bench.safety.shutter_open and not bench.wavelengths_nm
        assert set(bench.positions.values()) == {1}


@pytest.mark.parametrize(("role", "model"), [pair for pair in ALL if table_of(*pair)])
def test_a_silent_device_is_a_recoverable_error(plugged, role, model):
    words = {"becker_hickl": "SPC_init", "picoharp_300": "PH_Get", "python": "VisaIOError"}
    with (
        plugged(role, model, faults={"dead_device": {"role": role}}) as (device, _),
        pytest.raises(DeviceError, match=words.get(model, "127.0.0.1")),
    ):
        device.connect()


@pytest.mark.parametrize("seed", SEEDS)
@models("shutter")
def test_shutters_end_in_the_state_asked_for(plugged, model, seed):
    with plugged("shutter", model, seed) as (device, bench):
        device.connect()
        for wanted in (False, False, True, True, False):
            device.set_open(wanted)
            assert bench.safety.shutter_open == wanted


@pytest.mark.parametrize("seed", SEEDS)
@models("excitation")
def test_monochromators_return_only_when_still_and_refuse_the_impossible(plugged, model, seed):
    with plugged("excitation", model, seed) as (device, bench):
        device.connect()
        for wavelength_nm in (433.123456, 600.0, 600.0):
            device.move_to(wavelength_nm)
            assert bench.wavelengths_nm["excitation"] == pytest.approx(wavelength_nm, abs=0.02)
            assert not bench.moving("excitation") and "excitation" not in bench.blocked
        assert device.block() == ("excitation" in bench.blocked)
        with pytest.raises(InstrumentError):
            device.move_to(9000)


@pytest.mark.parametrize(("role", "model"), [pair for pair in ALL if pair[0] in POSITIONERS])
def test_positioners_return_only_when_still(plugged, role, model):
    with plugged(role, model) as (device, bench):
        device.connect()
        for position in (4, 4, 1):
            device.move_to(position)
            assert bench.positions[role] == position and not bench.moving(role)


@pytest.mark.parametrize("seed", SEEDS)
@models("polariser")
def test_polarisers_return_only_when_still_at_the_angle_from_the_vertical(plugged, model, seed):
    with plugged("polariser", model, seed) as (device, bench):
        device.connect()
        for angle_deg in (90.0, 54.7, 54.7, 0.0):
            device.move_to(angle_deg)
            assert (bench.polariser_deg - angle_deg + 90) % 180 == pytest.approx(90, abs=0.01)
            assert not bench.moving("polariser")


@pytest.mark.parametrize("seed", SEEDS)
@models("thermostat")
def test_thermostats_settle_no_sooner_than_the_holder(plugged, model, seed):
    with plugged("thermostat", model, seed) as (device, bench):
        device.connect()
        while not device.settled_at(30.0):
            device.clock.sleep(5.0)
            assert bench.now() < 300
        assert bench.now() > 120 + 60 and bench.temperature_c == 30.0


def shine(bench):
    bench.blocked.clear()
    bench.positions["attenuator"] = 4
    bench.set_shutter(True)


def check_records(device, bench):
    shine(bench)
    expected_hz = bench._recorded_hz(*bench._light())[0]
    for duration_s in (3.0, 1.5):  # The second must hold nothing of the first.
        device.start(duration_s)
        device.clock.sleep(1.0)
        assert not device.finished()
        assert device.rate_hz() == pytest.approx(expected_hz.sum(), rel=0.1)
        device.clock.sleep(duration_s)
        assert device.finished()
        recording = device.read()
        expected = expected_hz * recording.counts.sum() / expected_hz.sum()
        assert (abs(recording.counts - expected) < 6 * np.sqrt(expected + 1)).all()
        live_hz = recording.counts.sum() / recording.live_s
        assert live_hz == pytest.approx(expected_hz.sum(), rel=0.1)
        assert recording.sync_hz == pytest.approx(bench.sync_hz(), rel=1e-3)
        assert recording.complaint is None
    return recording


@pytest.mark.parametrize("seed", SEEDS)
@models("histogrammer")
def test_histogrammers_record_the_light_that_was_there(plugged, model, seed):
    with plugged("histogrammer", model, seed) as (device, bench):
        device.connect()
        recording = check_records(device, bench)
        device.connect()
        again = device.read()
        assert again is None or (again.counts == recording.counts).all()


@pytest.mark.parametrize("model", MAKERS)
def test_light_after_the_last_bin_counts_towards_the_rate(plugged, model):
    short_axis = {"repetition_mhz": 1, "bin_width_ns": 0.25}
    with plugged("histogrammer", model, faults={"room_light": {}}, **short_axis) as (device, bench):
        device.connect()
        device.start(1.0)
        bench.sleep(1.0)
        recording = device.read()
        assert recording.counts.sum() == pytest.approx(0.05 * bench.rate_hz(), rel=0.1)
        assert recording.rate_hz == pytest.approx(bench.rate_hz(), rel=0.01)


def left_at(setting, value):
    return lambda unit: unit.settings[setting] == value


AWKWARD = {
    "muted": ("time_controller", left_at("TSCO5:OPOU", "MUTE")),
    "delayed": ("time_controller", left_at("DELA1:VALU", "5000")),
    "ac_coupled": ("time_controller", left_at("INPU1:COUP", "AC")),
    "looped": ("time_controller", left_at("INPU1:SELE", "LOOP")),
    "no_duration_query": ("time_controller", lambda u: u.has_recorder and not u.tells_duration),
    "older_dialect": ("time_controller", lambda unit: not (unit.has_recorder or unit.oldest)),
    "oldest_dialect": ("time_controller", lambda unit: unit.oldest),
    "abort_erases": ("keysight_53230a", lambda unit: unit.abort_erases),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_histogrammers_record_in_each_awkward_variant(plugged, case):
    model, habits = AWKWARD[case]
    with plugged("histogrammer", model, habits=habits, bin_width_ns=0.26) as (device, bench):
        device.connect()
        check_records(device, bench)


@pytest.mark.parametrize(
    ("model", "habits"),
    [
        ("cornerstone", lambda unit: "Instruments" in unit.info),
        ("cornerstone", lambda unit: not unit.queues_requests),
        ("cornerstone_b", lambda unit: unit.echo),
        ("spectrapro", lambda unit: unit.model is None and unit.serial is None),
    ],
    ids=["real_identity", "one_statement", "needs_cr_lf", "nameless"],
)
def test_monochromators_move_in_each_awkward_variant(plugged, model, habits):
    with plugged("excitation", model, habits=habits) as (device, bench):
        assert device.connect() == device.connect()
        device.move_to(500.0)
        assert bench.wavelengths_nm["excitation"] == pytest.approx(500, abs=0.02)


@pytest.mark.parametrize(
    ("harp", "repetition_mhz", "ini_file", "divider"),
    [
        ("HydraHarp 400", 10, None, 1),
        ("HydraHarp 400", 20, None, 2),
        ("HydraHarp 400", 80, None, 8),
        ("HydraHarp 400", 20, "sets_8.ini", 8),
        ("MultiHarp 150 4P", 20, None, 1),
        ("MultiHarp 150 4P", 80, None, 2),
        ("PicoHarp 330", 125, None, 2),
    ],
)
def test_picoquant_divides_the_sync_no_more_than_it_must(
    plugged, harp, repetition_mhz, ini_file, divider
):
    rig = {"unit": {"model": harp}, "repetition_mhz": repetition_mhz}
    with plugged("histogrammer", "picoquant", **rig) as (device, bench):
        device.options = device.Options(serial="1234", ini_file=ini_file)
        device.connect()
        check_records(device, bench)
        assert device._api.deviceConfig["SyncDiv"] == divider


def test_picoquant_keeps_its_session_over_reconnects_and_new_drivers(plugged):
    with plugged("histogrammer", "picoquant") as (first, bench):
        first.connect()
        first.close()
        device = type(first)(first.options, first.axis, bench)
        device.connect()
        device.connect()
        gc.collect()
        check_records(device, bench)


@pytest.mark.parametrize(("repetition_mhz", "error"), [(1, 0), (80, 0), (20, 0.02), (20, -0.02)])
def test_swabian_places_the_decay_by_the_true_period(plugged, repetition_mhz, error):
    with plugged("histogrammer", "swabian", repetition_mhz=repetition_mhz, bins=500) as plug:
        device, bench = plug
        device.axis = replace(device.axis, period_ns=device.axis.period_ns * (1 + error))
        device.connect()
        shine(bench)
        device.start(1.0)
        bench.sleep(1.0)
        recording = device.read()
        assert (recording.counts[:480] == bench.counts()[:480]).all() and recording.counts.any()
        assert recording.sync_hz == pytest.approx(1e6 * repetition_mhz, rel=1e-4)
        assert recording.complaint is None


@pytest.mark.parametrize(("lost_from_s", "sync_hz"), [(0.0, 0.0), (0.55, 10e6)])
def test_swabian_sees_a_lost_sync_through_its_filter(plugged, lost_from_s, sync_hz):
    faults = {"lost_sync": {"from_s": lost_from_s}}
    with plugged("histogrammer", "swabian", faults=faults) as (device, bench):
        device.connect()
        shine(bench)
        device.start(1.0)
        bench.sleep(1.0)
        assert device.read().sync_hz == pytest.approx(sync_hz, rel=0.01)


@pytest.mark.parametrize("model", [*MAKERS, *CARDS])
def test_a_makers_device_with_another_serial_number_is_not_taken(plugged, model):
    with plugged("histogrammer", model) as (device, _):
        device.options = device.options.model_copy(update={"serial": "9999"})
        with pytest.raises(DeviceError, match="found: .*1234" if model in CARDS else None):
            device.connect()


@pytest.mark.parametrize(
    ("model", "rig", "message"),
    [
        ("becker_hickl", {"unit": {"held_by_another": True}}, "in use by another program"),
        ("becker_hickl", {"unit": {"mode": 150}}, "simulating a card"),
        ("becker_hickl", {"bins": 5000, "bin_width_ns": 0.02}, "records 64 of 1.28 ns, 256 of"),
        ("becker_hickl", {"bin_width_ns": 0.01, "bins": 256, "irf": EARLY}, "256 of 0.0130208 ns"),
        ("picoharp_300", {"unit": {"held_by_another": True}}, "ERROR_DEVICE_BUSY"),
        ("picoharp_300", {"unit": {"version": "2.3"}}, "is version 2.3; install 3.0"),
        ("picoharp_300", {"bin_width_ns": 0.25}, "choose from 0.004, 0.008"),
    ],
)
def test_a_card_that_cannot_serve_says_why(plugged, model, rig, message):
    with (
        plugged("histogrammer", model, **rig) as (device, _),
        pytest.raises(InstrumentError, match=message),
    ):
        device.connect()


def test_a_becker_hickl_card_with_a_divided_sync_is_refused(plugged, monkeypatch):
    def power_up(card, as_usual=Spcm.power_up):
        as_usual(card)
        card.ini[SYNC_FREQ_DIV] = 4

    monkeypatch.setattr(Spcm, "power_up", power_up)
    with (
        plugged("histogrammer", "becker_hickl") as (device, _),
        pytest.raises(InstrumentError, match="set sync_freq_div = 1"),
    ):
        device.connect()


@pytest.mark.parametrize("model", CARDS)
def test_a_card_reports_a_full_bin(plugged, model):
    with plugged("histogrammer", model) as (device, bench):
        device.connect()
        shine(bench)
        device.start(60.0)
        device.clock.sleep(61.0)
        recording = device.read()
    assert (
        recording.counts.max() == 65535
        and "reduce instrument.guards.slice_s" in recording.complaint
    )


@pytest.mark.parametrize("repetition_mhz", [5, 40, 80])
def test_a_picoharp_divides_a_fast_sync(plugged, repetition_mhz):
    with plugged("histogrammer", "picoharp_300", repetition_mhz=repetition_mhz) as (device, bench):
        device.connect()
        check_records(device, bench)


def test_a_picoharps_hardware_fault_spoils_the_record(plugged):
    with plugged("histogrammer", "picoharp_300", unit={"faulty": True}) as (device, bench):
        device.connect()
        with pytest.raises(DeviceError, match="hardware fault"):
            check_records(device, bench)


@pytest.mark.parametrize("model", CARDS)
def test_a_missing_c_library_is_named(model, tmp_path):
    driver, keys = DRIVERS["histogrammer"][model], CARDS[model] | {"library": f"{tmp_path}/x.dll"}
    del keys["model"]
    device = driver(driver.Options(**keys), TimeAxis(200, 0.256, 50.0), None)
    with pytest.raises(InstrumentError, match="x.dll cannot be loaded.*full path as `library`"):
        device.connect()


@pytest.mark.parametrize(
    ("package", "file", "module", "model"),
    [
        ("snAPI", "Main.py", "snAPI.Main", "picoquant"),
        ("Swabian", "TimeTagger/__init__.py", "Swabian.TimeTagger", "swabian"),
    ],
)
def test_stand_ins_have_the_makers_real_signatures(package, file, module, model):
    """The package is parsed and never imported, since importing it looks for devices."""
    if not (spec := find_spec(package)):
        pytest.skip(f"needs the {model} extra")
    source = Path(next(iter(spec.submodule_search_locations)), file).read_text(encoding="utf-8")
    real = {node.name: node for node in ast.parse(source).body if hasattr(node, "name")}

    def methods(name):
        bases = [base.id for base in real[name].bases if getattr(base, "id", None) in real]
        inherited = {key: node for base in bases for key, node in methods(base).items()}
        return inherited | {n.name: n for n in real[name].body if isinstance(n, ast.FunctionDef)}

    def check(function, node):
        ours = list(inspect.signature(function).parameters)
        if node.args.kwarg:  # An overloaded call lists its parameters only in its docstring.
            places = [ast.get_docstring(node).index(f":param {p}:") for p in ours if p != "self"]
            assert places == sorted(places)
        else:
            assert ours == [a.arg for a in (*node.args.args, node.args.vararg) if a], node.name

    bench = make_rig()._simulation.bench(0)
    for name, member in vars(MAKERS[model](bench)[module]).items():
        if not inspect.isclass(member):
            check(member, real[name])
            continue
        for method, function in vars(member).items():
            if inspect.isfunction(function) and (name, method) != ("TimeTagger", "__init__"):
                check(function, methods(name)[method])
