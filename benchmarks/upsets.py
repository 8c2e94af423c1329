r"""Seconds to a safe state when a run is stopped, killed or frozen while the light is on.

The mock instrument itself says when its light went out. The spectrometer is the real drivers on
simulated devices, in real time. Each case first waits until the backup process has started.
A frozen supervisor asks for no stop, so those cases time the light's ordinary end: after a flood
of light on the detector, a settling time of 1 s, or a function that prints 10 MB.

Unsafe: the light is on at the end. Lost: the instrument gave a reading that the journal lacks.
Mislabelled: a reading is recorded as valid, but is wrong, doubled or cut short.

Under Wine without a display, the logoff cases first need:
wine reg add 'HKCU\Software\Wine\Drivers' /v Graphics /d null
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.script import options_parser, print_table, trial
from tests.runtime.upsets import Lamp, Source, Spectrometer, upset

STOPS = ("killed", "terminal_closed", "ctrl_c", "stop")
FREEZES = ("frozen", "frozen_holding_the_lock")
# Longer than SQLite waits for a lock by default.
FROZEN_S = 12.0

CASES = [
    *((Spectrometer, "exposure", how) for how in (*STOPS, *FREEZES, "frozen_and_worker_killed")),
    *((Source, 60, how) for how in (*STOPS, "frozen_and_worker_killed")),
    # These settle for 1 s, and so put the light out by themselves.
    *((Source, 1, how) for how in FREEZES),
    *((Lamp, "sleep", how) for how in (*STOPS, "watchdog_killed", "frozen_and_worker_killed")),
    *((Lamp, "chatter", how) for how in FREEZES),
    *(
        (Lamp, step, how)
        for step in ("c_call", "c_call_holding_the_gil", "swallow_the_interrupt")
        for how in ("killed", "stop")
    ),
    *([(Lamp, "sleep", "logoff"), (Lamp, "c_call", "logoff")] if sys.platform == "win32" else []),
]
RIGS = {rig.__name__: rig for rig in (Spectrometer, Source, Lamp)}


def row(name, step, how):
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        frozen_s = FROZEN_S if how == "frozen_holding_the_lock" else 0.0
        after = upset(Path(scratch), RIGS[name], step, how, frozen_s, settled=step != 1)
    return [name, step, how, f"{after.seconds_to_safe:.1f}", *after.harm]


def main():
    parser = options_parser("one case for each rig")
    parser.add_argument("--only", default="", help="the cases whose row holds this text")
    options = parser.parse_args()
    os.environ["WAKEPY_FAKE_SUCCESS"] = "yes"
    cases = [
        (r, step, how) for r, step, how in CASES if options.only in f"{r.__name__} {step} {how}"
    ]
    if options.quick:
        cases = list({case[0]: case for case in reversed(cases)}.values())
    header = ["Rig", "Step", "Upset", "Seconds to safe", "Unsafe", "Lost", "Mislabelled"]
    print_table(header, (trial(row, rig.__name__, step, how) for rig, step, how in cases))


if __name__ == "__main__":
    main()
