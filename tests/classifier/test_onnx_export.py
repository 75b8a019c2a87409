"""An exported classifier gives the package's answers, in ONNX's reference runtime."""

import json
import os

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from cdfsl_core import FewShotClassifier, list_images
from cdfsl_core.classifier.onnx_export import check_export_path
from cdfsl_core.data.images import load_image


def test_the_export_has_the_labels_the_preprocessing_and_the_answers(cdfsl, root):
    supports, path = list_images(root / "support"), root / "model.onnx"
    labels = np.repeat(["007", "=a,b", "cr\udce8me", "青椒"], 5)
    classifier = FewShotClassifier("icons/dapn", root / "auxiliary").fit(supports, labels)
    classifier.save(root / "saved")
    assert cdfsl("export", root / "saved", "--out", path) == ""

    model = onnx.load(path)
    onnx.checker.check_model(model)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert json.loads(metadata["labels"]) == classifier.classes_.tolist()
    assert float(metadata["threshold"]) == pytest.approx(classifier.threshold_)
    assert os.fsencode(os.getcwd()) not in path.read_bytes()

    queries = [load_image(file).resize((45, 52)) for file in list_images(root / "queries")[::11]]
    outputs = ReferenceEvaluator(model).run(
        ["label", "probabilities", "similarity"], {"images": np.stack(queries)}
    )
    expected = [
        label.replace("\udce8", r"\udce8") for label in classifier.predict(queries).tolist()
    ]
    assert outputs[0].tolist() == expected
    np.testing.assert_allclose(outputs[1], classifier.predict_proba(queries), atol=0.01)
    np.testing.assert_allclose(outputs[2], classifier.score_samples(queries), atol=0.005)

    check_export_path(path)
    assert "saved exists and is not" in cdfsl("export", root / "saved", "--out", root / "saved")
