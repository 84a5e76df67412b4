"""Run the GPU tests and, if they pass, the GPU benchmark. specchat need not be installed.

python scripts/gpu.py [--rehearse] [OPTION FOR measure/gpu_speed.py ...]
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def python(*arguments: str) -> int:
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    testing = not {"--rehearse", "--help", "-h"} & {*sys.argv}
    if testing and python("-m", "pytest", "-q", "tests/backends/test_device_path.py"):
        sys.exit("The GPU tests failed, so nothing was measured.")
    sys.exit(python("scripts/measure/gpu_speed.py", *sys.argv[1:]))
