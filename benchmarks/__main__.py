"""python -m benchmarks [PREFIX...]: runs the benchmarks whose names have such a prefix, or all."""

import json
import multiprocessing
import platform
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks import cpu, gpu, scaling
from cdfsl_core.utils.device import select_device


def main(prefixes: tuple[str, ...]) -> None:
    """Saves each result as it is measured. A case that fails does not stop the others."""
    device = select_device()
    is_cuda = device.type == "cuda"
    cases = gpu.CASES if is_cuda else cpu.CASES | scaling.CASES
    selected_names = [name for name in cases if name.startswith(prefixes or "")]
    if not selected_names:
        sys.exit(
            f"No benchmark starts with {' or '.join(prefixes)}. Choose from: {', '.join(cases)}."
        )
    path = Path(__file__).with_name(f"results-{device.type}.json")
    results = json.loads(path.read_bytes()) if path.exists() else {}
    processor = torch.cuda.get_device_name(device) if is_cuda else platform.machine()
    machine = f"{processor}, {torch.get_num_threads()} threads, torch {torch.__version__}"

    failed_names = []
    for name in selected_names:
        try:
            # A fresh process each, so that no case inherits another's memory.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                measurements = pool.submit(cases[name]).result()
        except Exception:
            traceback.print_exc()
            failed_names.append(name)
            continue
        measurements = {key: float(f"{value:.3g}") for key, value in measurements.items()}
        print(f"{name}: {measurements}", flush=True)
        results[name] = measurements | {"machine": machine}
        path.write_text(json.dumps(results, indent=1) + "\n")
    if failed_names:
        sys.exit(f"These benchmarks failed: {', '.join(failed_names)}.")


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
