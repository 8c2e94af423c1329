"""Locks on an instrument, a run and a journal. The system frees a lock when its process dies."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from labloop.core.errors import InputError, InstrumentError, LabloopError
from labloop.runtime.addresses import device_names
from labloop.runtime.journal.storage import require_local_disk

# A worker whose supervisor has died takes at most this long to close the shutter and leave.
ORPHAN_S = 30.0


@contextmanager
def _holding(path: Path, wait_s: float, refusal: LabloopError) -> Iterator[None]:
    # Open to all, since a lab's PC has many users.
    lock = FileLock(path, timeout=wait_s, mode=0o666)
    try:
        lock.acquire()
    except Timeout:
        raise refusal from None
    except OSError as error:
        raise InputError(
            f"{path.parent}: cannot be written ({error.strerror}); "
            "copy the run to a folder of your own to continue it"
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def own_rig(resources: Iterable[str]) -> Iterator[None]:
    """Reserve each device, so that no other run on this PC can use it, whoever started that."""
    # Not the temporary folder, which differs between users and between shells.
    shared = Path(
        os.environ.get("PROGRAMDATA", "C:/ProgramData" if sys.platform == "win32" else "/tmp")
    )
    addresses = {name: address for address in resources for name in device_names(address)}
    with ExitStack() as stack:
        for name, address in sorted(addresses.items()):
            path = shared / f"labloop-{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock"
            try:
                descriptor = _open_for_everyone(path)
            except OSError as error:
                raise InstrumentError(
                    f"{address}: cannot be reserved, because {path} cannot be opened "
                    f"({error.strerror}); remove that file, or make its folder writable"
                ) from None
            stack.callback(os.close, descriptor)
            if not _try_lock(descriptor):
                raise InstrumentError(
                    f"{address}: is in use by another run on this PC; wait for that run, or stop it"
                )
        yield


def _open_for_everyone(path: Path) -> int:
    """Open a lock's file for reading, which is all that another user's file allows.

    FileLock asks to write. The file is never deleted, so that every run locks the same one.
    """
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o666)
    return os.open(path, os.O_RDONLY)


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def own_run(folder: Path) -> AbstractContextManager[None]:
    """Be the run's one supervisor."""
    require_local_disk(folder)
    return _holding(folder / "supervisor.lock", 0, InputError(f"{folder}: is already running"))


def own_journal(folder: Path) -> AbstractContextManager[None]:
    """Be the one process that decides, measures and updates."""
    refusal = InputError(f"{folder}: another labloop process is writing to it; try again later")
    return _holding(folder / "writer.lock", ORPHAN_S, refusal)
