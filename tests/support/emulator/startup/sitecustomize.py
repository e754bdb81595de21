"""With this folder on PYTHONPATH, each Python process starts with emulated GPUs."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))

try:
    from support.emulator import install

    install(int(os.environ["RINGLOOM_EMULATED_GPUS"]))
except Exception as error:  # Python would only print it, and the GPU tests would then skip.
    raise SystemExit(f"cannot emulate GPUs: {error!r}") from error
