"""Gaps in Wine, on which the Windows build is tested."""

import ctypes
import sys

import pytest

UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")

needs_windows_clock = pytest.mark.skipif(
    UNDER_WINE,
    reason="Wine's clock lacks Windows's coarse ticks, for which Dask waits without end",
)
