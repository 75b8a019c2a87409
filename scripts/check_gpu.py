"""Run the CUDA tests, the notebooks and the benchmarks on a GPU.

    python scripts/check_gpu.py [--quick] [--out DIRECTORY]

Each check writes a log, and `summary.json` has the card's name and each check's outcome. A failure
does not stop the other checks. With `--quick`, timeouts limit the whole command to eight minutes.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
import typer

from cdfsl_core.errors import InputError
from cdfsl_core.utils.device import select_device

ROOT = Path(__file__).parents[1]
QUICK_BENCHMARKS = ["test-224", "student-224", "dapn-84"]


@dataclass(frozen=True)
class Check:
    """A command, given by its `arguments` to Python. `timeout` is in seconds."""

    name: str
    arguments: list[str]
    timeout: float | None = None


def plan_checks(quick: bool) -> list[list[Check]]:
    """Returns groups of concurrent checks. The benchmarks have the GPU to themselves."""
    pytest = [
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-n",
        str(max(1, min(6, os.cpu_count() or 1) - 1)),
    ]
    test_timeout, benchmark_timeout = (200, 260) if quick else (None, None)
    tests = Check("tests", [*pytest, "-m", "cuda"], test_timeout)
    notebooks = Check(
        "notebooks", [*pytest, "--dist=loadfile", "--nbval", "notebooks"], test_timeout
    )
    benchmark_names = QUICK_BENCHMARKS if quick else []
    benchmarks = Check("benchmarks", ["-m", "benchmarks", *benchmark_names], benchmark_timeout)
    return [[tests, notebooks], [benchmarks]]


def run_check(check: Check, output_directory: Path) -> dict[str, Any]:
    """Runs `check` with its output in `<name>.log`, and returns its outcome and seconds."""
    start = time.monotonic()
    environment = {"OMP_NUM_THREADS": "2"} | os.environ | {"CDFSL_DEVICE": "cuda"}
    with (output_directory / f"{check.name}.log").open("w") as log:
        command = [sys.executable, "-u", *check.arguments]
        process = psutil.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
        try:
            outcome = "passed" if process.wait(check.timeout) == 0 else "failed"
        except psutil.TimeoutExpired:
            outcome = "timed out"
            for member in [*process.children(recursive=True), process]:  # frees the GPU
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
    return {"outcome": outcome, "seconds": round(time.monotonic() - start)}


def run_checks(groups: list[list[Check]], output_directory: Path, gpu_name: str) -> bool:
    """Runs the `groups` in turn, updating `summary.json`. Returns whether every check passed."""
    output_directory.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}
    summary = {"gpu": gpu_name, "torch": torch.__version__, "checks": results}
    for group in groups:
        with ThreadPoolExecutor(len(group)) as pool:
            futures = {
                check.name: pool.submit(run_check, check, output_directory) for check in group
            }
        for name, future in futures.items():
            results[name] = future.result()
            print(f"{name}: {results[name]['outcome']} ({output_directory / name}.log)", flush=True)
        (output_directory / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")
    return all(result["outcome"] == "passed" for result in results.values())


def main(quick: bool = False, out: Path = Path("gpu-results")) -> None:
    """Run the CUDA tests, the notebooks and the benchmarks on a GPU."""
    try:
        gpu_name = torch.cuda.get_device_name(select_device("cuda"))
    except InputError:
        sys.exit("Error: These checks need a usable CUDA GPU. Without one, run `make test`.")
    if not run_checks(plan_checks(quick), out, gpu_name):
        sys.exit(1)


if __name__ == "__main__":
    typer.run(main)
