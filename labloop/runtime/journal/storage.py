"""Checks that a running journal is on a local disk."""

import re
import sys
from pathlib import Path, PureWindowsPath

import psutil

from labloop.core.errors import InputError

_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs4?|cifs|smb3|smbfs|afpfs|webdav|davfs|9p|afs|ceph|lustre|gpfs|beegfs"
    r"|fuse\.(sshfs|gvfsd-fuse|rclone|glusterfs)"
)


def is_unc(path: PureWindowsPath) -> bool:
    r"""Whether a path names a server. `\\?\C:\` and `\\.\C:\` are local."""
    drive = path.drive.upper()
    return drive.startswith("\\\\") and (drive[2:4] not in ("?\\", ".\\") or drive[4:7] == "UNC")


def on_network_share(folder: Path) -> bool:
    """Whether a folder, which need not exist yet, is on another computer."""
    if sys.platform == "win32":
        import win32file

        # Asked first, since resolving the name of a server that is off waits for it.
        if is_unc(folder.absolute()):
            return True
        real = folder.resolve()
        return is_unc(real) or win32file.GetDriveType(real.anchor) == win32file.DRIVE_REMOTE
    real = folder.resolve()
    # Of several mounts at one point, the last hides the others.
    mounts = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    file_system = next((mounts[path] for path in (real, *real.parents) if path in mounts), "")
    return bool(_NETWORK_FILE_SYSTEMS.fullmatch(file_system))


def require_local_disk(folder: Path) -> None:
    """Reject a folder on a network share, where SQLite's write-ahead log is not safe."""
    if on_network_share(folder):
        raise InputError(
            f"{folder}: is on a network share, where the journal can be corrupted during a run. "
            "Use --out to choose a folder on this PC, and copy the run afterwards"
        )
