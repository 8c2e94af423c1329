"""In-process devices on a bench, for rehearsals, which need no sockets."""

from labloop.instruments.devices import Device, Recording
from labloop_simulators.bench import Bench


class _Twin:
    """Simulates the device of any role."""

    def __init__(self, bench: Bench, role: str) -> None:
        self._bench, self._role = bench, role

    def connect(self) -> str:
        return f"in-process {self._role}"

    def close(self) -> None:
        pass

    def set_open(self, wanted: bool) -> None:
        self._bench.set_shutter(wanted)

    def move_to(self, target: float) -> None:
        self._bench.sleep(self._bench.move(self._role, target))

    def block(self) -> bool:
        return False

    def settled_at(self, temperature_c: float) -> bool:
        self._bench.temperature_c = temperature_c
        return True

    def start(self, duration_s: float) -> None:
        self._duration_s = duration_s
        self._bench.clear_record()
        self._bench.start_record(duration_s)

    def rate_hz(self) -> float:
        return self._bench.rate_hz()

    def finished(self) -> bool:
        return not self._bench.recording

    def read(self) -> Recording:
        counts, live_s = self._bench.counts().astype(float), self._duration_s
        return Recording(counts, live_s, counts.sum(), live_s, self._bench.recorded_sync_hz())


def twin_devices(bench: Bench) -> dict[str, Device]:
    return {role: _Twin(bench, role) for role in bench.layout.devices}
