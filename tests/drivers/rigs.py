"""Simulated rigs for tests and benchmarks."""

from contextlib import contextmanager
from pathlib import Path

from labloop_simulators.stage import RemoteStage

from labloop.instruments.lookup import build_rig
from labloop.instruments.protocol import RigContext
from labloop.tcspc.readers.spectra import load_dye

SAMPLES = {role: role for role in ("main", "donor_only", "acceptor_only", "blank", "reference")}
VARIABLES = ("excitation_nm", "emission_nm", "exposure_s", "sample")
# What each of these models cannot do without. Their bins are `CARD_BINS`.
CARDS = {
    "becker_hickl": {"model": "becker_hickl", "serial": "1234", "ini_file": "spcm.ini"},
    "picoharp_300": {"model": "picoharp_300", "serial": "1234"},
}
FILTERS = ["480/30", "535/30", "open", "LP570"]
CARD_BINS = {"bins": 200, "bin_width_ns": 0.256}
TEXT_SHUTTER = {"model": "text", "open": "O", "close": "C", "state": "S", "command_end": ""}
ELLIPTECS = {
    "shutter": {"model": "elliptec", "closed_at": 0, "open_at": 31},
    "attenuator": {"model": "elliptec", "places": [0, 60, 120, 180, 240, 300], "bus_address": 10},
    "filter_wheel": {"model": "elliptec", "places": [0, 32, 64, 96]},
    "polariser": {"model": "elliptec", "vertical_at": 300},
    "changer": {"model": "elliptec", "places": [0, 24, 48, 72, 96]},
}


def at(excitation_nm=433, emission_nm=475, exposure_s=2.0, sample="main", **more):
    return (
        dict(zip(VARIABLES, (excitation_nm, emission_nm, exposure_s, sample), strict=True)) | more
    )


def make_context(variables=VARIABLES, samples=SAMPLES, folder=Path()):
    return RigContext(
        "study.toml",
        folder.joinpath,
        variables,
        dyes={"donor": load_dye("CFP"), "acceptor": load_dye("YFP")},
        families={"gaussian": "gaussian", "shell": "shell"},
        samples=samples,
    )


def make_rig(simulation=None, faults=None, context=None, **section):
    """Return a dry-run rig; `simulation=False` makes it a real one."""
    table = {
        "kind": "tcspc",
        "repetition_mhz": 20,
        "bins": 1000,
        "irf": {"centre_ns": 2.0, "sd_ns": 0.1},
    } | section
    if simulation is not False:
        truth = {"truth": "gaussian", "parameters": {"mean_nm": 5.0, "sd_nm": 0.8}}
        table["simulation"] = truth | {"faults": faults or {}} | (simulation or {})
    return build_rig(table, context or make_context())


def seed_with(rig, role, habits):
    """Return the first seed whose simulator of this role has these habits."""
    simulation = rig._simulation
    return next(s for s in range(100) if habits(simulation.devices(simulation.bench(s), s)[role]))


class Log:
    """An observer that writes everything down."""

    def __init__(self):
        self.incidents, self.kept, self.fractions, self.whole = [], [], [], []

    def progress(self, fraction, rate_hz):
        self.fractions.append(fraction)

    def incident(self, kind, message):
        self.incidents.append((kind, message))

    def keep(self, partial):
        self.kept.append(partial)

    def finished(self, measurement):
        self.whole.append(measurement)


@contextmanager
def dry_run(rig, seed=0):
    """Yield the instrument on real sockets, and the stage that holds the simulator's record."""
    with (
        rig.serve(seed) as addresses,
        RemoteStage(addresses) as stage,
        rig.open(addresses, seed) as instrument,
    ):
        yield instrument, stage


def wander(rig, n_settings, rng):
    """Return allowed settings of every length and sample, a good many of them repeats."""
    settings = []
    while len(settings) < n_settings:
        setting = at(
            float(rng.choice([405, 433, 460, rng.uniform(400, 500)])),
            float(rng.choice([475, 530, 580, rng.uniform(450, 620)])),
            float(10 ** rng.uniform(-1, 2.7)),
            str(rng.choice(["main"] * 4 + list(SAMPLES))),
        )
        if all(constraint.allows(setting) for constraint in rig.constraints):
            settings.append(setting)
    return settings
