"""The tests on every GPU backend, then the GPU benchmark: `python -m tests.cuda.run_on_gpu`.

It runs from a checkout, installs nothing and needs no network.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import BACKENDS, ROOT
from tests.support.processes import python_environment

TEST_SECONDS, BENCHMARK_SECONDS = 360, 110
MOST_PROCESSES = 16  # Each holds its own context on the card.
OUTCOMES = ("passed", "failed", "error")
NOTHING_TO_RUN = 5  # pytest's status when every test is deselected.

ENVIRONMENT = python_environment(
    CUPY_TF32="1", TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="1", XLA_PYTHON_CLIENT_PREALLOCATE="false"
)


def run(arguments, seconds):
    """The status and output of a Python module. The status is None if time ran out."""
    try:
        finished = subprocess.run(
            [sys.executable, "-u", "-m", *map(str, arguments)],
            cwd=ROOT,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=max(seconds, 0),
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        return None, (error.output or b"").decode(errors="replace") + "\nOut of time."
    return finished.returncode, finished.stdout.decode(errors="replace")


def run_tests(backends, paths):
    """Print each backend's totals, and say whether all is well. Most of the time goes on
    compiling kernels, so each backend and path gets a process."""
    deadline = time.monotonic() + TEST_SECONDS

    def test(job):
        backend, path = job
        options = ["-q", "--tb=short", "--maxfail=10", "--installed-only", f"--backend={backend}"]
        return run(["pytest", *options, path], deadline - time.monotonic())

    jobs = [(backend, path) for path in paths for backend in backends]
    totals = {backend: dict.fromkeys([*OUTCOMES, "bad runs"], 0) for backend in backends}
    with ThreadPoolExecutor(min(os.cpu_count(), MOST_PROCESSES)) as pool:
        for (backend, path), (status, output) in zip(jobs, pool.map(test, jobs), strict=True):
            last_line = output.strip().rpartition("\n")[2]
            for count, outcome in re.findall(rf"(\d+) ({'|'.join(OUTCOMES)})", last_line):
                totals[backend][outcome] += int(count)
            if status not in (0, NOTHING_TO_RUN):
                totals[backend]["bad runs"] += 1
                print(f"\n{backend}: {path}\n{output}", flush=True)

    print("\n" + "".join(f"{heading:>12}" for heading in ("backend", *OUTCOMES, "bad runs")))
    for backend, counts in totals.items():
        print("".join(f"{cell:>12}" for cell in (backend, *counts.values())))
    return all(counts["passed"] and not counts["bad runs"] for counts in totals.values())


def main():
    on_gpus = [name for name, backend in BACKENDS.items() if backend.gpu]
    folders = sorted({path.parent for path in (ROOT / "tests").rglob("test_*.py")})
    parser = argparse.ArgumentParser(prog="python -m tests.cuda.run_on_gpu")
    parser.add_argument("paths", nargs="*", type=Path, default=folders, help="by default, all")
    parser.add_argument("--backend", default=",".join(on_gpus), metavar="NAME[,NAME]")
    parser.add_argument("--no-benchmark", action="store_true")
    arguments = parser.parse_args()

    status, output = run(["xpmetrics._typing"], 60)
    if status:
        sys.exit(f"xpmetrics does not import; it needs NumPy and array-api-compat:\n{output}")
    is_well = run_tests(arguments.backend.split(","), arguments.paths)
    if not arguments.no_benchmark:
        status, output = run(["benchmarks", "gpu"], BENCHMARK_SECONDS)
        print(output)
        is_well &= status == 0
    sys.exit(not is_well)


if __name__ == "__main__":
    main()
