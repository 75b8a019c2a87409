"""The plots of predictions stay legible with long names and with many classes."""

from pathlib import Path

import pytest
from PIL import Image

from cdfsl_core.plots import predictions

LONG_NAMES = [f"$WWW Mercedes-Benz_{'Sprinter_Van_' * 8}$ {year}" for year in range(2010, 2014)]


def assert_legible(figure, texts):
    """Asserts that `texts` are inside `figure`, and overlap neither each other nor an image."""
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in texts]
    image_boxes = [ax.get_window_extent() for ax in figure.axes if ax.images]
    assert [box.count_overlaps(boxes + image_boxes) for box in boxes] == [1] * len(boxes)
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    assert all(max(box.size) > figure.dpi for box in image_boxes)


@pytest.mark.parametrize("size", [(40, 40), (20, 60), (60, 20)])
def test_long_captions_and_file_names_do_not_overlap(size, tmp_path):
    images = [(tmp_path / f"{name}.png", f"{name}\n51%") for name in LONG_NAMES]
    for path, _ in images:
        Image.new("RGB", size).save(path)
    figure = predictions.plot_image_files({"Query": images, "Support": images[:3]})
    axes = figure.axes[:7]
    assert_legible(figure, [text for ax in axes for text in (ax.title, ax.xaxis.label)])
    assert axes[1].get_title().replace("\n", "").endswith("201151%")
    assert axes[1].get_xlabel().replace("\n", "").endswith("2011.png")


def test_a_long_directory_name_does_not_shorten_the_file_name():
    path = Path(LONG_NAMES[0], "IMG_20261224_183100_burst_cover.jpg")
    assert predictions.format_file_name(path).replace("\n", "").endswith(f"2010/{path.name}")
    assert predictions.format_file_name(Path("birds/wren/1.jpg")) == "wren/1.jpg"


def test_the_confusion_matrix_has_true_rows_and_distinct_long_labels():
    first, second, *_ = LONG_NAMES
    figure = predictions.plot_confusion_matrix([first] * 3, [first, second, second], LONG_NAMES)
    (ax,) = figure.axes
    assert ax.images[0].get_array().tolist() == [[1, 2, 0, 0], *[[0] * 4] * 3]
    assert len({label.get_text() for label in ax.get_yticklabels()}) == 4
    assert_legible(figure, ax.get_xticklabels() + ax.get_yticklabels())


def test_a_large_confusion_matrix_keeps_the_classes_with_errors():
    class_names = [f"class {index}" for index in range(100)]
    predicted = [*class_names[:-1], "class 70"]
    (ax,) = predictions.plot_confusion_matrix(class_names, predicted, class_names).axes
    tick_labels = [label.get_text() for label in ax.get_yticklabels()]
    assert tick_labels == [*class_names[:18], "class 70", "class 99"]
    assert ax.images[0].get_array()[-1, -2] == 1
    assert "20 of 100" in ax.get_title()
