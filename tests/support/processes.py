"""Runs code in a new interpreter."""

import os
import subprocess
import sys
import textwrap


def python(*arguments, env=None, check=True):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or done.returncode == 0, f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def run_code(code, env=None):
    return python("-c", textwrap.dedent(code), env=env).stdout
