"""Runs one side of a comparison in a process of its own."""

import json
import subprocess
from pathlib import Path


def run(python, *arguments):
    """Return the JSON that it prints. It starts in this folder."""
    command = [str(Path(python).absolute()), *arguments]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
