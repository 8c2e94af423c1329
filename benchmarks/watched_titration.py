"""A real FRET titration, dropped file by file into a watched folder, from the start to a report.

The files are 15 IBH exports of hGBP1 (Thomas-Otavio Peulen, IMP.bff). Each is written in two
halves, 2 s apart. They hold the donor's light alone, so the spectra play no part. The study gives
the magic angle, R0 = 5.2 nm and 10 MHz. The sample's true shape is not known.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import labloop
from benchmarks.script import is_quick, skip_without
from labloop.core.wording import describe_status
from labloop.runtime.journal.reader import JOURNAL
from tests.paths import CONFIG, SHARED

DATA = SHARED / "data/decays/ibh_titration"
STUDY = """
[design]
excitation_nm = {{ choices = [470] }}
emission_nm = {{ choices = [510] }}

[hypotheses]
spread = {{ distance = "gaussian", scopes = {{ donor_only_fraction = "sample" }} }}
two_state = {{ distance = "two_state", scopes = {{ donor_only_fraction = "sample" }} }}

[fret]
orientation = "dynamic"
priors = {{ forster_nm = 5.2 }}
[fret.donor]
file = "dyes.csv"
column = "Alexa488"
extinction_per_m_cm = 73000
quantum_yield = 0.92
[fret.acceptor]
file = "dyes.csv"
column = "Alexa594"
extinction_per_m_cm = 92000
quantum_yield = 0.66

[samples]
c00 = {{ role = "donor_only" }}
{cuvettes}

[analysis]
polarisation = "magic_angle"

[stop]
max_measurements = {n_files}

[instrument]
kind = "manual"
repetition_mhz = 10
bin_width_ns = 0.0141
irf = "Prompt.txt"
flat_light = {{ file = "whitelight.txt" }}
watch_folder = "exports"
"""


def run_in(folder: Path, quick: bool) -> None:
    names = [f"c{k:02}" for k in ((0, 14) if quick else range(15))]
    cuvettes = "\n".join(f"{name} = {{}}" for name in names[1:])
    (folder / "exports").mkdir()
    (folder / "study.toml").write_text(STUDY.format(cuvettes=cuvettes, n_files=len(names)))
    shutil.copy(CONFIG / "alexa_spectra.csv", folder / "dyes.csv")
    for name in ("Prompt.txt", "whitelight.txt"):
        shutil.copyfile(DATA / name, folder / name)
    run = folder / "run"
    command = [sys.executable, "-m", "labloop", "run", "study.toml", "--out=run", "--seed=1"]
    with subprocess.Popen(command, cwd=folder) as process:
        for number, name in enumerate(names):
            while process.poll() is None and not _has(run, number):
                time.sleep(0.5)
            content = (DATA / f"{name}.txt").read_bytes()
            with (folder / "exports" / f"{name}.txt").open("wb", buffering=0) as file:
                file.write(content[: len(content) // 2])
                time.sleep(2)
                file.write(content[len(content) // 2 :])
    print(describe_status(labloop.status(run)))
    print(f"The report has {(run / 'report.html').stat().st_size:,} bytes.")


def _has(run: Path, n_measurements: int) -> bool:
    is_there = (run / JOURNAL).exists()
    return is_there and len(labloop.status(run)["measurements"]) >= n_measurements


def main() -> None:
    quick = is_quick()
    skip_without(DATA)
    with TemporaryDirectory() as scratch:
        run_in(Path(scratch), quick)


if __name__ == "__main__":
    main()
