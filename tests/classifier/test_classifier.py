"""FewShotClassifier's interface and file format."""

import json
import pickle
import shutil
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import IMAGE_FORMS
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from cdfsl_core import FewShotClassifier, list_images
from cdfsl_core.classifier import encoders, serialization
from cdfsl_core.data.images import MAX_PIXELS, load_image
from cdfsl_core.errors import InputError
from cdfsl_core.runs.run import SHIPPED_RUNS

MODEL = "icons/dapn"


def get_labels(files):
    return np.array([file.parent.name for file in files])


@contextmanager
def use_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def get_global_state():
    return (
        torch.get_default_dtype(),
        torch.is_autocast_enabled("cpu"),
        torch.is_grad_enabled(),
        torch.get_rng_state().tolist(),
    )


def test_a_directory_paths_and_pil_images_give_the_same_fit(classifier, root):
    files, queries = list_images(root / "support"), list_images(root / "queries")
    expected = classifier.predict_proba(root / "queries")
    assert expected.shape == (len(queries), 4)
    assert np.allclose(expected.sum(1), 1)
    assert classifier.score(queries, get_labels(queries)) > 0.7
    for X in (np.array([str(file) for file in files]), [load_image(file) for file in files]):
        other = FewShotClassifier(MODEL).fit(X, get_labels(files))
        np.testing.assert_allclose(other.predict_proba(queries), expected)


def test_scikit_learn_utilities_work(root):
    files = list_images(root / "queries")
    labels = get_labels(files)
    original = FewShotClassifier(MODEL, auxiliary=root / "auxiliary")
    assert clone(original).get_params() == original.get_params()
    assert cross_val_score(original, files, labels, cv=2, error_score="raise").min() > 0.6
    with pytest.raises(NotFittedError):
        original.predict(files)
    unpickled = pickle.loads(pickle.dumps(original.fit(files, labels)))
    assert (unpickled.predict(files) == original.predict(files)).all()


@pytest.mark.parametrize("model", [MODEL, "resnet18.a1_in1k"])
@pytest.mark.parametrize(
    "create_context",
    [
        partial(torch.autocast, "cpu"),
        partial(use_default_dtype, torch.float64),
        partial(use_default_dtype, torch.bfloat16),
        torch.inference_mode,
    ],
    ids=["autocast", "float64", "bfloat16", "inference_mode"],
)
def test_global_torch_state_is_neither_used_nor_changed(create_context, model, root, monkeypatch):
    supports, queries = list_images(root / "support")[3:7], list_images(root / "queries")[7:9]
    auxiliary = list_images(root / "auxiliary")[3:7]
    classifier = FewShotClassifier(model, (auxiliary, get_labels(auxiliary)))
    expected = classifier.fit(supports, get_labels(supports)).predict_proba(queries)
    monkeypatch.setenv("CDFSL_CACHE", str(root / "empty-cache"))
    encoders.create_timm_encoder.cache_clear()
    with create_context():
        state = get_global_state()
        classifier.fit(supports, get_labels(supports)).save(root / "saved")
        np.testing.assert_allclose(classifier.predict_proba(queries), expected, atol=1e-6)
        assert get_global_state() == state
    loaded = FewShotClassifier.load(root / "saved")
    np.testing.assert_allclose(loaded.predict_proba(queries), expected, atol=1e-5)


@pytest.mark.parametrize(
    "labels", [[30, 10, 20], ["007", "NA", "青椒"], [5.0, 2.0, -1.0], [True, False]]
)
def test_labels_keep_their_type_in_a_saved_file(labels, root):
    files = list_images(root / "support")[::5][: len(labels)]
    FewShotClassifier(MODEL).fit(files, labels).save(root / "saved")
    loaded = FewShotClassifier.load(root / "saved")
    predictions = loaded.predict(files).tolist()
    assert predictions == labels
    assert type(predictions[0]) is type(labels[0])
    assert loaded.calibration_error_ is None
    assert loaded.predict([]).shape == (0,)


def test_a_prediction_does_not_depend_on_other_queries(classifier, root, monkeypatch):
    queries = list_images(root / "queries")
    batched = classifier.predict_proba(queries)
    monkeypatch.setenv("CDFSL_CACHE", str(root / "empty-cache"))
    np.testing.assert_allclose(classifier.predict_proba(queries[7]), batched[7:8], atol=1e-4)


def test_one_unloaded_pil_image_may_be_listed_many_times(classifier, root):
    path = root / "large.png"
    load_image(list_images(root / "queries")[0], 1024).save(path)
    expected = classifier.predict_proba([path] * 8)
    for _ in range(5):
        with Image.open(path) as image:
            np.testing.assert_array_equal(classifier.predict_proba([image] * 8), expected)


@pytest.mark.parametrize("filename", IMAGE_FORMS)
def test_the_file_format_does_not_change_the_prediction(filename, classifier, root):
    gray = load_image(list_images(root / "queries")[0], 96).convert("L").convert("RGB")
    IMAGE_FORMS[filename](gray, root / filename)
    np.testing.assert_allclose(
        classifier.predict_proba(root / filename), classifier.predict_proba(gray), atol=0.05
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_200_megapixels_load_and_a_larger_image_is_rejected_before_decoding(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "phone.jpg")
    assert load_image(tmp_path / "phone.jpg", 32).getpixel((0, 0)) == (90, 90, 90)
    for side in (16_000, 60_000):  # headers only, so decoding would raise a different error
        (tmp_path / "huge.pgm").write_text(f"P5 {side} {side} 255\n")
        with pytest.raises(InputError, match=rf"huge\.pgm has more than {MAX_PIXELS:,} pixels"):
            load_image(tmp_path / "huge.pgm", 32)


def test_a_saved_classifier_repeats_its_predictions_and_verifies_its_model(root):
    run_directory = shutil.copytree(SHIPPED_RUNS / "dapn", root / "run")
    path, queries = root / "saved", root / "queries"
    original = FewShotClassifier(run_directory, root / "auxiliary").fit(root / "support")
    original.save(path)
    moved_directory = run_directory.rename(root / "moved")
    with pytest.raises(InputError, match="saved needs the model .*run"):
        FewShotClassifier.load(path)
    with pytest.raises(InputError, match="other weights"):
        FewShotClassifier.load(path, "icons/protonet")
    loaded = FewShotClassifier.load(path, moved_directory)
    np.testing.assert_allclose(
        loaded.predict_proba(queries), original.predict_proba(queries), atol=1e-5
    )
    assert loaded.calibration_error_ == original.calibration_error_ is not None


def test_saving_overwrites_only_a_classifier(classifier, root):
    path, image_path = root / "saved", list_images(root / "queries")[0]
    classifier.save(path)
    classifier.save(path)
    original_bytes = image_path.read_bytes()
    with pytest.raises(InputError, match="is not a saved classifier"):
        classifier.save(image_path)
    assert image_path.read_bytes() == original_bytes
    classifier.classes_ = np.array([date(2000, 1, day) for day in (1, 2, 3, 4)])
    with pytest.raises(InputError, match="Only text and numbers"):
        classifier.save(path)
    assert FewShotClassifier.load(path).classes_.dtype.kind == "U"


def test_truncated_and_newer_files_are_rejected(classifier, root):
    path = root / "saved"
    classifier.save(path)
    (root / "truncated").write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="truncated is missing, damaged"):
        FewShotClassifier.load(root / "truncated")
    metadata = json.dumps(serialization.read_metadata(path) | {"format": 3})
    save_file(load_file(path), root / "newer", {serialization.METADATA_KEY: metadata})
    with pytest.raises(InputError, match="format 3.*Upgrade"):
        FewShotClassifier.load(root / "newer")


def test_format_1_files_load_with_unchanged_predictions(root):
    """These files were written once. Never regenerate them."""
    directory = Path(__file__).parents[1] / "format1"
    loaded = FewShotClassifier.load(directory / "classifier.safetensors", directory / "run")
    expected = json.loads((directory / "answers.json").read_bytes())
    np.testing.assert_allclose(loaded.predict_proba(root / "queries")[::8], expected, atol=2e-3)
    loaded.save(root / "saved-again")
    reloaded = FewShotClassifier.load(root / "saved-again")
    np.testing.assert_allclose(reloaded.predict_proba(root / "queries")[::8], expected, atol=2e-3)
    with pytest.raises(InputError, match="Fit it again"):
        reloaded.set_params(reject=True).predict(root / "queries")


@pytest.mark.parametrize("name", ["classifier", "clip-classifier"])
def test_format_2_files_load_with_unchanged_predictions(name, root):
    """These files were written once. Never regenerate them."""
    directory = Path(__file__).parents[1] / "format2"
    model = directory / "run" if name == "classifier" else None
    loaded = FewShotClassifier.load(directory / f"{name}.safetensors", model)
    expected = json.loads((directory / "classifier-answers.json").read_bytes())[name]
    queries = list_images(root / "queries")[::8]
    np.testing.assert_allclose(loaded.predict_proba(queries), expected["probabilities"], atol=2e-3)
    np.testing.assert_allclose(loaded.score_samples(queries), expected["similarities"], atol=2e-3)
    assert loaded.threshold_ == pytest.approx(expected["threshold"], abs=1e-4)


def test_the_decision_function_gives_the_probabilities(classifier, root):
    queries = list_images(root / "queries")
    logits = classifier.decision_function(queries)
    np.testing.assert_allclose(softmax(logits, axis=1), classifier.predict_proba(queries))
    supports = list_images(root / "support")[:10]
    binary = FewShotClassifier(MODEL).fit(supports, get_labels(supports))
    np.testing.assert_allclose(
        expit(binary.decision_function(queries)), binary.predict_proba(queries)[:, 1]
    )


def test_transform_feeds_a_pipeline(root):
    supports, queries = list_images(root / "support"), list_images(root / "queries")
    pipeline = make_pipeline(FewShotClassifier(MODEL), KNeighborsClassifier(1))
    assert pipeline.fit(supports, get_labels(supports)).score(queries, get_labels(queries)) > 0.7
    np.testing.assert_allclose(np.linalg.norm(pipeline[0].transform(queries), axis=1), 1, rtol=1e-5)
    assert len(pipeline[0].transform([])) == len(pipeline[0].score_samples([])) == 0


def test_several_models_are_combined_and_saved(root):
    models, queries = [MODEL, "icons/me-d2n"], root / "queries"
    classifier = FewShotClassifier(models).fit(root / "support")
    assert set(models) < set(classifier.diagnosis_["weights"])
    classifier.save(root / "saved")
    loaded = FewShotClassifier.load(root / "saved")
    np.testing.assert_allclose(loaded.predict_proba(queries), classifier.predict_proba(queries))
    reordered = FewShotClassifier.load(root / "saved", models[::-1])
    np.testing.assert_allclose(reordered.predict_proba(queries), classifier.predict_proba(queries))
    with pytest.raises(InputError, match="icons/dapn and the model icons/me-d2n. Give --model"):
        FewShotClassifier.load(root / "saved", MODEL)


def test_two_names_of_one_model_count_once(classifier, root):
    repeated = FewShotClassifier([MODEL, SHIPPED_RUNS / "dapn"]).fit(root / "support")
    assert repeated.diagnosis_ == classifier.diagnosis_


def test_auxiliary_directories_in_a_list_are_merged(root):
    expected = FewShotClassifier(MODEL, root / "auxiliary").fit(root / "support").diagnosis_
    assert (
        FewShotClassifier(MODEL, [root / "auxiliary"]).fit(root / "support").diagnosis_ == expected
    )
    last_directory = max((root / "auxiliary").iterdir())
    shutil.move(last_directory, root / "more" / last_directory.name)
    merged = FewShotClassifier(MODEL, [root / "auxiliary", root / "more"]).fit(root / "support")
    assert merged.diagnosis_ == expected


def test_the_default_device_is_not_used(root):
    supports, queries = list_images(root / "support")[::5], list_images(root / "queries")[:2]
    classifier = FewShotClassifier(MODEL, root / "auxiliary", transductive=True)
    with torch.device("meta"):
        classifier.fit(supports, get_labels(supports)).save(root / "saved")
        loaded = FewShotClassifier.load(root / "saved").set_params(transductive=True)
        probabilities, embeddings = loaded.predict_proba(queries), loaded.transform(queries)
        assert torch.get_default_device().type == "meta"
    classifier.fit(supports, get_labels(supports))
    np.testing.assert_allclose(probabilities, classifier.predict_proba(queries), atol=1e-5)
    np.testing.assert_allclose(embeddings, classifier.transform(queries), atol=1e-5)


@pytest.mark.parametrize("transductive", [False, True])
def test_a_support_keeps_its_label_and_is_never_rejected(transductive, root):
    noise = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    supports = list_images(root / "support")
    labels = [*get_labels(supports), get_labels(supports)[0]]
    labels[7] = labels[0]
    classifier = FewShotClassifier(MODEL, reject=True, transductive=transductive)
    classifier.fit([*supports, noise[0]], labels)
    assert classifier.predict([*supports, noise[0]]).tolist() == labels


def test_rejected_images_are_none_and_count_as_correct_for_unknown_labels(classifier, root):
    queries = [*list_images(root / "queries")[:3], Image.new("RGB", (32, 32))]
    labels = [*classifier.predict(queries)[:3], "unknown"]
    assert classifier.score(queries, labels) == 0.75
    classifier.set_params(reject=True)
    is_rejected = [label is None for label in classifier.predict(queries)]
    assert is_rejected == (classifier.score_samples(queries) < classifier.threshold_).tolist()
    assert is_rejected == [False, False, False, True]
    assert classifier.score(queries, labels) == 1
