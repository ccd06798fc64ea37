"""The tests on every GPU backend, then the GPU benchmark: `python -m tests.cuda.run_on_gpu`.

It runs from a checkout, installs nothing and needs no network. It ends within 8 minutes, having run
the files that matter most first, and names those that it did not reach.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from tests.support import BACKENDS, ROOT
from tests.support.processes import python_environment

TEST_SECONDS, BENCHMARK_SECONDS = 360, 100
IMPORT_SECONDS = 15
# What only a card can show comes first, then each kind of kernel, and then every other file.
FIRST = (
    *("cuda/test_gpu_settings.py", "cuda/test_reduce.py", "cuda/test_windows.py"),
    *("cuda/test_no_waits.py", "cuda/test_graphs.py", "cuda/", "core/test_table.py"),
    *("core/test_accuracy.py", "losses/", "vision/test_table.py", "forecasts/", "streams/"),
)
MOST_PROCESSES = 16  # Each holds its own context on the card.
OUTCOMES = ("passed", "failed", "error")
NOTHING_TO_RUN = 5  # pytest's status when every test is deselected.

ENVIRONMENT = python_environment(
    CUPY_TF32="1", TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="1", XLA_PYTHON_CLIENT_PREALLOCATE="false"
)


def in_order(paths):
    """The test files among and under `paths`, the most important first."""

    def rank(file):
        name = file.as_posix().rpartition("/tests/")[2]
        return next((at for at, start in enumerate(FIRST) if name.startswith(start)), len(FIRST))

    paths = [path.resolve() for path in paths]
    files = {x for path in paths for x in (path.rglob("test_*.py") if path.is_dir() else [path])}
    # Those need downloaded weights.
    return sorted((x for x in sorted(files) if x.parent.name != "networks"), key=rank)


def run(arguments, seconds):
    """The status and output of a Python module. The status is None if time ran out."""
    if seconds <= 0:
        return None, ""
    try:
        finished = subprocess.run(
            [sys.executable, "-u", "-m", *map(str, arguments)],
            cwd=ROOT,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        return None, (error.output or b"").decode(errors="replace") + "\nOut of time."
    return finished.returncode, finished.stdout.decode(errors="replace")


def run_tests(backends, files):
    """Print each backend's totals and what was not reached, and say whether all that ran is well.

    Most of the time goes on compiling kernels, so each backend and file gets a process.
    """
    deadline = time.monotonic() + TEST_SECONDS

    def test(job):
        backend, path = job
        options = ["-q", "--tb=short", "--maxfail=10", "--installed-only", f"--backend={backend}"]
        return run(["pytest", *options, path], deadline - time.monotonic())

    jobs = [(backend, path) for path in files for backend in backends]
    unreached = {backend: [] for backend in backends}
    totals = {backend: dict.fromkeys([*OUTCOMES, "bad runs"], 0) for backend in backends}
    with ThreadPoolExecutor(min(os.cpu_count(), MOST_PROCESSES)) as pool:
        for (backend, path), (status, output) in zip(jobs, pool.map(test, jobs), strict=True):
            last_line = output.strip().rpartition("\n")[2]
            for count, outcome in re.findall(rf"(\d+) ({'|'.join(OUTCOMES)})", last_line):
                totals[backend][outcome] += int(count)
            if status is None:
                unreached[backend].append(f"{path.parent.name}/{path.name}")
            # A run that was stopped has only its line of progress to show a failure.
            has_failed = status is None and re.search(
                r"^\.*[FE][.FE]*( +\[|$)", output, re.MULTILINE
            )
            if has_failed or status not in (0, NOTHING_TO_RUN, None):
                totals[backend]["bad runs"] += 1
                print(f"\n{backend}: {path}\n{output}", flush=True)

    print("\n" + "".join(f"{heading:>12}" for heading in ("backend", *OUTCOMES, "bad runs")))
    for backend, counts in totals.items():
        print("".join(f"{cell:>12}" for cell in (backend, *counts.values())))
    for backend, names in unreached.items():
        if names:
            print(f"\nNot reached, or not finished, on {backend}: {' '.join(names)}")
    return all(counts["passed"] and not counts["bad runs"] for counts in totals.values())


def main():
    on_gpus = [
        name for name, backend in BACKENDS.items() if backend.gpu and find_spec(backend.library)
    ]
    parser = argparse.ArgumentParser(prog="python -m tests.cuda.run_on_gpu")
    parser.add_argument(
        "paths", nargs="*", type=Path, default=[ROOT / "tests"], help="by default, all"
    )
    parser.add_argument("--backend", default=",".join(on_gpus), metavar="NAME[,NAME]")
    parser.add_argument("--no-benchmark", action="store_true")
    arguments = parser.parse_args()

    status, output = run(["xpmetrics._typing"], IMPORT_SECONDS)
    if status != 0:
        sys.exit(f"xpmetrics does not import; it needs NumPy and array-api-compat:\n{output}")
    is_well = run_tests(arguments.backend.split(","), in_order(arguments.paths))
    if not arguments.no_benchmark:
        status, output = run(["benchmarks", "gpu"], BENCHMARK_SECONDS)
        print(output)
        is_well &= status == 0
    sys.exit(not is_well)


if __name__ == "__main__":
    main()
