"""Chooses the size of memory pages for a process that gives one reply and exits."""

import contextlib
import ctypes
from pathlib import Path

_REPORTING_ORDER = Path("/sys/module/page_reporting/parameters/page_reporting_order")
_HUGE_PAGE_ORDER = 9
_PR_SET_THP_DISABLE = 41


def use_small_pages(reporting_order: Path = _REPORTING_ORDER) -> None:
    """Do without huge pages in a virtual machine that gives its free ones back to the host.

    Getting them again takes seconds there, which one reply's faster passes do not repay.
    """
    with contextlib.suppress(OSError):  # Only Linux has the file.
        if 0 <= int(reporting_order.read_text()) <= _HUGE_PAGE_ORDER:
            ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
