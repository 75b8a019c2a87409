"""Validation and merging of the supports and their labels."""

import shutil

import numpy as np
import pytest
from PIL import Image

from cdfsl_core import FewShotClassifier, list_images
from cdfsl_core.classifier.copies import find_copies
from cdfsl_core.data.images import load_image
from cdfsl_core.errors import InputError

MODEL = "icons/dapn"


def test_invalid_supports_are_rejected_before_embedding(root, batch_sizes):
    files, classifier = list_images(root / "support"), FewShotClassifier(MODEL)
    for X, y, message in [
        (files, None, "no labels"),
        ([load_image(files[0])], None, "no labels"),
        (files, [0, 1], "20 supports and 2 labels"),
        (files[:2], [0, 0], "fewer than two classes"),
        ([files[0], None], [0, 1], "index 1 is None"),
        (root / "missing", None, "There is no .*missing"),
    ]:
        with pytest.raises(InputError, match=message):
            classifier.fit(X, y)
    files[3].write_bytes(b"")
    files[-1].write_bytes(files[-1].read_bytes()[:100])
    with pytest.raises(InputError, match=r"03\.png.*\n.*04\.png"):
        classifier.fit(root / "support")
    (root / "support/unfilled").mkdir()
    with pytest.raises(InputError, match="unfilled"):
        classifier.fit(root / "support")
    assert not batch_sizes


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "", "b", " \t"],
        ["a", None, "b", float("nan")],
        ["a", float("nan"), "b", float("nan")],
        np.array([1, np.nan, 2, np.nan]),
    ],
)
def test_blank_labels_are_reported_by_index(labels, root):
    with pytest.raises(InputError, match=r"supports at indices \[1, 3\] have blank labels"):
        FewShotClassifier(MODEL).fit(list_images(root / "support")[:4], labels)


def test_spellings_of_a_label_are_one_class(root):
    files = list_images(root / "support")[3:8]
    labels = ["cr\u00e8me", "cre\u0300me", " cat", "Cat ", "CAT"]
    classifier = FewShotClassifier(MODEL).fit(files, labels)
    assert classifier.classes_.tolist() == [" cat", "cr\u00e8me"]
    assert classifier.score(files, labels) == 1


def test_a_single_letter_in_both_cases_is_ambiguous(root):
    with pytest.raises(InputError, match="'a' and 'A', which differ only in case"):
        FewShotClassifier(MODEL).fit(list_images(root / "support")[:3], ["a", "A", "b"])


def test_directories_merge_by_class_name(classifier, root):
    expected = classifier.predict_proba(root / "queries")
    last_file = list_images(root / "support")[-1]
    variant_directory = root / "more" / f" {last_file.parent.name.upper()}"
    variant_directory.mkdir(parents=True)
    shutil.move(last_file, variant_directory)
    merged = FewShotClassifier(MODEL).fit([root / "support", root / "more"])
    assert merged.classes_.tolist() == classifier.classes_.tolist()
    np.testing.assert_allclose(merged.predict_proba(root / "queries"), expected)


def test_a_duplicate_support_counts_once(classifier, root):
    repeated = FewShotClassifier(MODEL).fit([root / "support", root / "support"])
    np.testing.assert_allclose(
        repeated.predict_proba(root / "queries"), classifier.predict_proba(root / "queries")
    )


@pytest.mark.parametrize(
    ("gray_levels", "expected"),
    [
        ([10, 11], {}),
        ([10, 11, 200], {1: 0}),
        ([10, 11, 12, 13, 200], {}),
        ([10, 14, 18, 22, 26, 30, 200, 201], {7: 6}),
    ],
)
def test_a_fixed_camera_s_images_are_kept_beside_a_different_one(gray_levels, expected):
    images = [Image.new("L", (32, 32), level) for level in gray_levels]
    assert find_copies(images, np.zeros(len(images))) == expected


def test_one_image_under_two_labels_is_an_error(root):
    first, second, *_, last = list_images(root / "support")
    image = load_image(first)
    with pytest.raises(InputError, match=r"index 0 \('a'\) and the image at index 2 \('b'\)"):
        FewShotClassifier(MODEL).fit([image, second, image], ["a", "a", "b"])
    image.save(last.with_name("copy.bmp"))
    with pytest.raises(InputError, match=r"two labels.*\n.*00\.png .* and .*copy\.bmp"):
        FewShotClassifier(MODEL).fit(root / "support")
