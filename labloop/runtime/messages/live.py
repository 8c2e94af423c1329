"""How other processes find a live run: its process, its sockets and its secret."""

import json
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

LIVE = "live.json"
SECRET = "control.secret"
# A process's start time distinguishes it from a later one with the same number. The system works
# that time out from its clock, which may be corrected during a run.
CLOCK_DRIFT_S = 60.0


@dataclass(frozen=True)
class SupervisorAddress:
    """The supervisor of a live run, and the ZeroMQ addresses that it serves.

    `folder_id` distinguishes the run's folder from a copy. Release 0.3.0 did not write it.
    """

    pid: int
    started: float
    events: str
    control: str
    folder_id: str | None = None


def _folder_id(folder: Path | str) -> str:
    """Return what stays the same when a folder is renamed or reached by a link."""
    found = Path(folder).stat()
    return f"{found.st_dev}:{found.st_ino}"


def find_live(folder: Path | str) -> SupervisorAddress | None:
    """Return the run's supervisor, or None if it has ended or died, or the folder is a copy."""
    try:
        supervisor = SupervisorAddress(
            **json.loads((Path(folder) / LIVE).read_text(encoding="utf-8"))
        )
        if supervisor.folder_id not in (None, _folder_id(folder)):
            return None
        process = psutil.Process(supervisor.pid)
        same = abs(process.create_time() - supervisor.started) < CLOCK_DRIFT_S
        return supervisor if same and process.status() != psutil.STATUS_ZOMBIE else None
    except (OSError, ValueError, TypeError, psutil.Error):
        return None


@contextmanager
def announce(folder: Path, events: str, control: str) -> Iterator[str]:
    """Make this process findable while the block runs, and yield the secret for commands."""
    started = psutil.Process().create_time()
    supervisor = SupervisorAddress(os.getpid(), started, events, control, _folder_id(folder))
    try:
        secret = _write_secret(folder / SECRET)
        (folder / LIVE).write_text(json.dumps(asdict(supervisor)), encoding="utf-8")
        yield secret
    finally:
        for name in (LIVE, SECRET):
            _withdraw(folder / name)


def _withdraw(path: Path) -> None:
    """Delete a file, or else empty it: Windows deletes none that another process has open."""
    try:
        path.unlink(missing_ok=True)
    except OSError:
        with suppress(OSError):
            path.write_bytes(b"")


def _write_secret(path: Path) -> str:
    _withdraw(path)
    path.touch(mode=0o600)
    _keep_private(path)
    secret = secrets.token_hex(16)
    path.write_text(secret, encoding="ascii")
    return secret


def _keep_private(path: Path) -> None:
    """On Windows, which ignores the mode, replace the rights inherited from the folder."""
    if sys.platform == "win32":
        import ntsecuritycon
        import win32api
        import win32security as security

        # By SID, since an account's name may also be the PC's.
        token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
        user, _ = security.GetTokenInformation(token, security.TokenUser)
        rights = security.ACL()
        rights.AddAccessAllowedAce(security.ACL_REVISION, ntsecuritycon.FILE_ALL_ACCESS, user)
        only = security.DACL_SECURITY_INFORMATION | security.PROTECTED_DACL_SECURITY_INFORMATION
        security.SetNamedSecurityInfo(
            str(path), security.SE_FILE_OBJECT, only, None, None, rights, None
        )
