"""The image-text model, and the cues that backbones ignore."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

from cdfsl_core import FewShotClassifier, list_images
from cdfsl_core.classifier.clip_models import embed_texts, load_clip_model
from cdfsl_core.classifier.color_features import HISTOGRAM_END, compute_color_features
from cdfsl_core.data.images import load_image
from cdfsl_core.utils.defaults import CLIP_MODEL


def load_gray_icons(root):
    """Returns 40 icons of many classes, in an order that is independent of their class."""
    paths = np.random.default_rng(0).permutation(list_images(root / "auxiliary"))[:40]
    return [load_image(path, 64).convert("L") for path in paths]


def test_truncated_texts_have_the_embeddings_of_padded_ones(caplog):
    model, tokenizer = load_clip_model(CLIP_MODEL)
    assert not caplog.messages
    texts = ["a wren", "青椒", "a long name " * 40]
    with torch.no_grad():
        expected = model.encode_text(tokenizer(texts), normalize=True)
    for count in (2, 3):
        embeddings = embed_texts(model, tokenizer, texts[:count])
        torch.testing.assert_close(embeddings, expected[:count], atol=1e-5, rtol=0)


def test_names_are_used_only_if_they_fit_and_are_saved(root):
    supports, queries = list_images(root / "support")[::5], list_images(root / "queries")[::8]
    names = [path.parent.name for path in supports]
    classifier = FewShotClassifier().fit(supports, names)
    assert classifier.diagnosis_["weights"]["class names"] > 10
    assert classifier.predict(queries).tolist() == names
    classifier.save(root / "saved")
    expected = classifier.decision_function(queries)
    loaded = FewShotClassifier.load(root / "saved")
    np.testing.assert_allclose(loaded.decision_function(queries), expected, atol=1e-4)

    wrong_names = np.roll(names, 1)
    without_names = FewShotClassifier(use_class_names=False).fit(supports, wrong_names)
    assert "class names" not in without_names.diagnosis_["weights"]
    np.testing.assert_allclose(
        FewShotClassifier().fit(supports, wrong_names).predict_proba(queries),
        without_names.predict_proba(queries),
        atol=0.01,
    )


def test_a_pixel_is_interpolated_between_its_nearest_colors_in_its_own_cell():
    pixels = torch.zeros(1, 56, 56, 3, dtype=torch.uint8)
    pixels[0, 20, 50] = torch.tensor([255, 51, 0])  # in row 1 and column 3 of the grid
    histogram, presence = compute_color_features(pixels)[0].tensor_split([HISTOGRAM_END])

    expected_counts = torch.zeros(4, 4, 4)  # (red, green, blue)
    expected_counts[0, 0, 0] = 56**2 - 1
    expected_counts[3, :2, 0] = torch.tensor([0.4, 0.6])
    torch.testing.assert_close(histogram, expected_counts.flatten().sqrt() / 56)

    expected_maxima = torch.zeros(3, 3, 3, 4, 4)  # (red, green, blue, row, column)
    expected_maxima[0, 0, 0] = 1
    expected_maxima[2, :2, 0, 1, 3] = torch.tensor([0.6, 0.4])
    image_maxima, cell_maxima = (presence / presence[0]).tensor_split([27])
    torch.testing.assert_close(image_maxima, expected_maxima.amax((3, 4)).flatten())
    torch.testing.assert_close(cell_maxima / cell_maxima[0], expected_maxima.flatten())


def test_classes_that_differ_only_in_color_are_separated(root):
    colors = ["red", "green", "blue", "orange"] * 10
    images = [
        ImageOps.colorize(icon, color, "white")
        for icon, color in zip(load_gray_icons(root), colors, strict=True)
    ]
    classifier = FewShotClassifier("icons/dapn").fit(images[:12], colors[:12])
    assert classifier.score(images[12:], colors[12:]) > 0.9


@pytest.mark.parametrize("color", ["red", "black"])
def test_a_small_mark_in_a_corner_is_detected(color, root):
    images = [icon.convert("RGB") for icon in load_gray_icons(root)]
    labels = [True, False] * 20
    for image in images[::2]:
        ImageDraw.Draw(image).rectangle((58, 1, 62, 5), fill=color)
    classifier = FewShotClassifier("icons/dapn").fit(images[:20], labels[:20])
    assert classifier.score(images[20:], labels[20:]) > 0.8


@pytest.mark.parametrize("shots", [1, 4])
def test_classes_that_are_mirror_images_are_separated(shots):
    def draw_arrow(index):
        image = Image.new("RGB", (64, 64), "white")
        pair = index // 2
        tip, tail, margin = 4 + 3 * pair % 7, 58 - 2 * pair % 5, 8 + 5 * pair % 8
        ImageDraw.Draw(image).polygon([(tip, 32), (tail, margin), (tail, 64 - margin)], "black")
        return ImageOps.mirror(image) if index % 2 else image

    images, labels = [draw_arrow(index) for index in range(16)], ["left", "right"] * 8
    classifier = FewShotClassifier("icons/dapn").fit(images[: 2 * shots], labels[: 2 * shots])
    assert classifier.score(images[8:], labels[8:]) > 0.8
