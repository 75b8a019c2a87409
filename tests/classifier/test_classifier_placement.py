"""The classifier keeps its backbones on the device and its head on the CPU."""

import os
import subprocess
import sys

PROGRAM = """
import simulated_device
simulated_device.install()

import os
import numpy as np
import torch
from cdfsl_core import FewShotClassifier, list_images

torch.sim.get_amp_supported_dtype = lambda: [torch.float16]  # torch.autocast calls this
supports, queries = list_images("support")[4:7], list_images("queries")[:1]
labels = [path.parent.name for path in supports]
models = ["icons/dapn", *FewShotClassifier().model]
classifier = FewShotClassifier(models, transductive=True).fit(supports, labels)
assert {encoder.device.type for encoder in classifier.extractor_.encoders} == {"sim"}
probabilities = classifier.predict_proba(queries)
classifier.save("saved")

os.environ["CDFSL_CACHE"] += "-cpu"
on_cpu = FewShotClassifier.load("saved", device="cpu").set_params(transductive=True)
np.testing.assert_allclose(on_cpu.predict_proba(queries), probabilities, atol=1e-4)
"""


def test_a_classifier_from_a_second_device_gives_the_same_answers_on_the_cpu(root):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-c", PROGRAM]
    result = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
