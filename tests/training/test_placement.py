"""Training and testing keep their tensors on one device, checked on a simulated one."""

import os
import subprocess
import sys

PROGRAM = """
import simulated_device
simulated_device.install()

import sys
import pytest
from helpers import build_untrained_model, make_test_settings
from cdfsl_core import Trainer, evaluate, load_run, load_splits
from cdfsl_core.data import batches
from cdfsl_core.methods import METHODS
from cdfsl_core.training.loop import fit

data = load_splits(make_test_settings("me-d2n"))
images = data.validation.select_classes(data.validation.classes[:5])
for method in METHODS:
    if method.startswith("matchingnet"):  # off the CPU, LSTMs use a kernel that `sim` lacks
        continue
    model = build_untrained_model(method).to(simulated_device.DEVICE)
    fit(model)
    evaluate(model, images, 2, shots=1)

for name in ("test_resnet", "test_vit"):
    changes = {"backbone.name": name, "backbone.frozen_blocks": 2, "shots": 1}
    model = build_untrained_model("me-d2n", changes).to(simulated_device.DEVICE)
    fit(model)
    evaluate(model, images, 2)

validated = {"validation.count": 1, "validation.episodes": 2, "validation.keep_best": True}
run = Trainer(data).train("me-d2n", make_test_settings("me-d2n", validated), sys.argv[1])
assert run.model.device.type == "sim"
on_cpu = evaluate(load_run(sys.argv[1], "cpu").model, images, 10)
assert evaluate(run.model, images, 10).accuracy == on_cpu.accuracy

model = build_untrained_model("me-d2n").to(simulated_device.DEVICE)
model.teachers[0] = build_untrained_model("st-net")  # a planted fault: it stays on the CPU
with pytest.raises(RuntimeError, match="same device"):
    fit(model)
"""


def test_methods_train_and_score_on_a_second_device(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", PROGRAM, tmp_path / "run"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
