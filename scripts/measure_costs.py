"""Time every method's training on the icons, for the figure of accuracy against time.

    OMP_NUM_THREADS=1 python scripts/measure_costs.py

The records' own times come from different machines. Here each stage takes a few steps on one
thread, and the median is scaled to its whole schedule. The stages take turns, so that a change in
the machine's load falls on all alike.
"""

import json
import platform
import time
from statistics import median

import numpy as np
import torch

from cdfsl_core.data.splits import load_splits
from cdfsl_core.experiments.registry import get_experiment
from cdfsl_core.experiments.results import COSTS
from cdfsl_core.methods import METHODS
from cdfsl_core.runs.run import create_untrained_model
from cdfsl_core.training.optimizers import create_optimizer
from cdfsl_core.training.step import gradient_function

ROUND_COUNT = 11


class StageTimer:
    """Times the steps of one `method`, and the work that it does once per run."""

    def __init__(self, method: str) -> None:
        settings = get_experiment(method).settings
        data = load_splits(settings)
        start = time.process_time()
        self.model = create_untrained_model(method, settings, data)
        self.model.eval().on_train_end()
        self.fixed_seconds = time.process_time() - start
        self.optimizer = create_optimizer(self.model.train())
        self.rng = np.random.default_rng(0)
        self.step_seconds: list[float] = []

    def time_step(self) -> None:
        """Takes one step, and keeps its processor time."""
        start = time.process_time()
        with gradient_function(self.model) as compute_gradients:
            compute_gradients(self.model.sample_batch(self.rng), 0.5)
            self.optimizer.step()
        self.step_seconds.append(time.process_time() - start)

    def project_seconds(self) -> int:
        """Returns the processor time of the whole schedule."""
        return round(self.fixed_seconds + self.model.schedule.steps * median(self.step_seconds))


def main() -> None:
    """Writes the package's costs.json."""
    torch.set_num_threads(1)
    timers = {method: StageTimer(method) for method in METHODS}
    for _ in range(ROUND_COUNT):
        for timer in timers.values():
            timer.time_step()
    seconds = {method: timer.project_seconds() for method, timer in timers.items()}
    machine = f"{platform.machine()}, 1 thread, torch {torch.__version__.split('+')[0]}"
    COSTS.write_text(json.dumps({"machine": machine, "seconds": seconds}, indent=1) + "\n")


if __name__ == "__main__":
    main()
