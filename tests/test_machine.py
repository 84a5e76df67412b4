"""Where a command of one reply does without huge pages."""

import subprocess
import sys

import pytest

PROBE = """
import ctypes, pathlib, sys
from specchat.machine import use_small_pages
prctl = ctypes.CDLL(None).prctl
prctl(41, 0, 0, 0, 0)  # A child inherits the setting.
use_small_pages(pathlib.Path(sys.argv[1]))
print(prctl(42, 0, 0, 0, 0))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="transparent huge pages are Linux's")
@pytest.mark.parametrize(("order", "off"), [(9, 1), (0, 1), (11, 0), (-1, 0), (None, 0)])
def test_only_where_free_ones_go_back_to_the_host(tmp_path, order, off):
    path = tmp_path / "order"
    if order is not None:
        path.write_text(f"{order}\n")
    assert int(subprocess.check_output([sys.executable, "-c", PROBE, path])) == off
