"""The diagrams agree with the data and the code that they illustrate."""

import numpy as np
import pytest
import torch

from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.errors import InputError
from cdfsl_core.plots import dapn_diagrams, gate_diagram, me_d2n_diagrams, tasks

SOURCE_IMAGES = load_icon_set("validation_twins")
TARGET_IMAGES = load_icon_set("validation")


def get_texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def get_thumbnails(figure):
    return np.stack([image.get_array() for image in figure.axes[0].images])


@pytest.mark.parametrize("seed", range(3))
def test_grouping_shows_sampled_episodes_and_only_the_published_protocol_leaks(seed):
    figure = tasks.draw_query_grouping(TARGET_IMAGES, seed)
    published, blind = (
        EpisodeSampler(TARGET_IMAGES, 5, 1, 4, protocol)(np.random.default_rng(seed))
        for protocol in ("published", "blind")
    )
    expected_indices = torch.cat([published.items[5:], blind.items[5:], published.items[:5]])
    assert np.array_equal(get_thumbnails(figure), TARGET_IMAGES.pixels(expected_indices))

    expected_letters = ["ABCDE"[label] for label in torch.cat([published.labels, blind.labels])]
    assert [text for text in get_texts(figure) if len(text) == 1] == expected_letters

    suffixes = [text.split(": ")[-1] for text in get_texts(figure)]
    outcomes = [suffix for suffix in suffixes if suffix in ("correct", "incorrect", "ambiguous")]
    assert len(outcomes) == 8
    assert outcomes[:4] == ["correct"] * 4
    assert outcomes[4:] != ["correct"] * 4


def test_elimination_requires_one_query_of_each_class():
    assert tasks.describe_elimination([2, 0, 1]) == "B: correct"
    assert tasks.describe_elimination([2, 0, 0]) == "B: incorrect"
    assert tasks.describe_elimination([2, 2, 1]) == "A, B: ambiguous"


def test_gate_masks_follow_the_soft_sample_in_training_and_the_logits_at_test():
    logits = torch.randn(2, 64)
    rng_state = torch.get_rng_state()
    soft_sample, training_masks, test_masks = gate_diagram.sample_gate_masks(logits, 1, seed=0)
    assert torch.equal(training_masks, (soft_sample > 0.5).float())
    assert torch.equal(test_masks, (logits > logits.flip(0)).float())
    assert not torch.equal(training_masks, test_masks)
    assert torch.equal(torch.get_rng_state(), rng_state)

    texts = get_texts(gate_diagram.draw_decomposition(logits))
    digits = [text for text in texts if text in ("0", "1")]
    assert digits[16:] == [str(int(value)) for value in test_masks[:, :8].flatten()]


def test_motivation_bars_and_counts_match_the_data():
    source = SOURCE_IMAGES.subsample_per_class(12)
    auxiliary = TARGET_IMAGES.subsample_per_class(3)
    figure = me_d2n_diagrams.draw_motivation(source, auxiliary)
    assert "Auxiliary target: 87 images of 29 classes" in get_texts(figure)
    source_bar, auxiliary_bar = (p for p in figure.axes[0].patches if not p.get_linewidth())
    assert source_bar.get_width() / auxiliary_bar.get_width() == pytest.approx(4)


def test_paired_rows_show_the_labelled_class_in_both_domains():
    figure = dapn_diagrams.plot_paired_classes(SOURCE_IMAGES, TARGET_IMAGES, class_count=3)
    grids = get_thumbnails(figure).reshape(2, 3, 4, 32, 32, 3)
    for images, grid in zip((SOURCE_IMAGES, TARGET_IMAGES), grids, strict=True):
        for class_name, row in zip(get_texts(figure)[2:], grid, strict=True):
            assert np.array_equal(row, images.select_classes([class_name]).array[:4])


def test_paired_figures_reject_different_classes_and_too_few_images():
    with pytest.raises(InputError, match="the same classes"):
        dapn_diagrams.plot_paired_classes(SOURCE_IMAGES, load_icon_set("novel"))
    with pytest.raises(InputError, match="6 classes of 7 images"):
        dapn_diagrams.draw_problem_settings(SOURCE_IMAGES, TARGET_IMAGES.subsample_per_class(5))


@pytest.mark.parametrize(
    ("draw_figure", "arguments"),
    [
        (dapn_diagrams.draw_problem_settings, (SOURCE_IMAGES, TARGET_IMAGES)),
        (me_d2n_diagrams.draw_stages, (SOURCE_IMAGES, TARGET_IMAGES, TARGET_IMAGES)),
    ],
)
def test_texts_do_not_overlap(draw_figure, arguments):
    figure = draw_figure(*arguments)
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts if text.get_text()]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
