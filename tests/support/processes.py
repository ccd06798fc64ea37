"""Fresh interpreters, for what one process cannot show: imports, forks, thread counts, ranks."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python_environment(**variables):
    """The environment in which a child imports this checkout's `xpmetrics` and `tests`."""
    paths = [str(ROOT / "src"), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables}


def run_python(code, *, timeout=120, **variables):
    """Run `code` with extra environment `variables`, insist that it succeeds, return its output."""
    finished = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=python_environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.strip()
