"""`cdfsl compare`: its episodes, rows, statistics and files."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import make_class_sizes, write_noise_classes

from cdfsl_core import Trainer, evaluate, load_run, load_splits, preset
from cdfsl_core.data.episodes import EpisodeSampler
from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.errors import InputError
from cdfsl_core.methods import get_method
from cdfsl_core.reports.compare import compare_runs
from cdfsl_core.reports.comparison import Comparison
from cdfsl_core.reports.run_groups import RunSummary, group_runs
from cdfsl_core.reports.run_summaries import summarize_runs
from cdfsl_core.runs.config import RunConfig
from cdfsl_core.runs.official import get_official_name
from cdfsl_core.runs.run import Run, create_model
from cdfsl_core.settings import Settings
from cdfsl_core.training.extension import create_lineage

EPISODE_EFFECTS = np.tile([-10.0, 10.0], 200)  # the same for every run, so pairing cancels them


def make_summary(method="joint", changes=None, name="run", checksum=None, **fields):
    entry = get_method(method)
    settings = preset("tutorial", entry.model.family).change(entry.fixed | (changes or {}))
    origin = {"source": "icons", "target": "icons"}
    config = RunConfig(method, settings, origin, {"source": "s" * 16, "auxiliary": "a" * 16}, {})
    return RunSummary(name, replace(config, **fields), checksum or name)


def make_data_summary(target, fingerprint, changes=None):
    origin = {"source": "icons", "target": target}
    fingerprints = {"source": "s" * 16, "auxiliary": fingerprint}
    return make_summary(changes=changes, name=target, origin=origin, fingerprints=fingerprints)


def make_extended_summary(seed, parent_changes):
    parent = make_summary(changes={"seed": seed} | parent_changes).config
    fields = {"fingerprints": {"extended": str(seed)}, "lineage": create_lineage(parent)}
    return make_summary(changes={"seed": seed}, **fields)


def get_labels(*summaries):
    return [group.label for group in group_runs(summaries)]


def make_comparison(*seed_accuracies, name="run"):
    summaries = [
        make_summary(changes={"joint.steps": index, "seed": seed}, name=name)
        for index, accuracies in enumerate(seed_accuracies)
        for seed in range(len(accuracies))
    ]
    accuracies = [np.add.outer(values, EPISODE_EFFECTS) for values in seed_accuracies]
    sampler = EpisodeSampler(load_icon_set("novel"), 5, 5, 8)
    return Comparison(group_runs(summaries), {5: accuracies}, sampler)


# Rows


def test_seeds_are_grouped_and_labels_show_only_used_settings_that_differ():
    groups = group_runs(
        [
            make_summary(changes={"joint.lr": 1e-5}),
            make_summary(changes={"joint.lr": 1.0, "student.lr": 0.5}),
            make_summary(changes={"joint.lr": 1e-5, "seed": 3, "test_queries": 4}),
            make_summary("resnet10"),
        ]
    )
    assert [(group.label, len(group.runs)) for group in groups] == [
        ("Joint classifier, joint.lr=1e-05", 2),
        ("Joint classifier, joint.lr=1", 1),
        ("Pre-trained ResNet-10", 1),
    ]


def test_labels_omit_what_the_method_or_its_preset_implies():
    assert get_labels(*map(make_summary, ["me", "me-d2n", "dapn"])) == ["ME", "ME-D2N", "DAPN"]
    assert get_labels(make_summary("ours"), make_summary("ours-18")) == [
        "Our recipe [ours]",
        "Our recipe [ours-18]",
    ]
    assert get_labels(make_summary("me-d2n"), make_summary("dapn", {"images.size": 64})) == [
        "ME-D2N, images.size=32",
        "DAPN, images.size=64",
    ]


def test_training_under_the_published_protocol_is_always_labelled():
    summary = make_summary("st-net", {"protocol": "published"})
    assert get_labels(summary) == ["St-Net, protocol=published"]


@pytest.mark.parametrize(
    ("target", "fingerprint", "expected"),
    [
        ("/data/birds", "2" * 16, ["target=cars", "target=birds"]),
        ("/other/cars", "2" * 16, ["target=/data/cars", "target=/other/cars"]),
        ("/data/cars", "2" * 16, ["target=cars (images 111111)", "target=cars (images 222222)"]),
        ("/data/moved", "1" * 16, [""]),
    ],
)
def test_seeds_are_grouped_only_on_equal_images(target, fingerprint, expected):
    first = make_data_summary("/data/cars", "1" * 16)
    second = make_data_summary(target, fingerprint, {"seed": 1})
    assert [label.partition(", ")[2] for label in get_labels(first, second)] == expected


def test_seeds_that_draw_their_own_images_or_extend_their_own_run_are_grouped():
    drawn = [
        make_data_summary("icons", str(seed), {"seed": seed, "auxiliary.draw": "seed"})
        for seed in (1, 2)
    ]
    assert get_labels(*drawn, make_summary()) == [
        "Joint classifier, auxiliary.draw=seed",
        "Joint classifier, auxiliary.draw=0",
    ]
    extended = [make_extended_summary(seed, {"joint.steps": 9}) for seed in (1, 2)]
    best = make_summary(changes={"validation.count": 2, "validation.keep_best": True})
    assert get_labels(*extended, best) == [
        "Joint classifier, extended.joint.steps=9",
        "Joint classifier, validation.keep_best=true",
    ]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"joint.steps": 8}, "extended.joint.steps=8"),
        ({"joint.lr": 0.5}, "extended.joint.lr=0.5"),
        ({"validation.keep_best": True}, "extended.validation.keep_best=true"),
    ],
)
def test_seeds_that_extend_different_runs_are_not_grouped(changes, expected):
    first = make_extended_summary(1, {"joint.steps": 9})
    second = make_extended_summary(2, {"joint.steps": 9} | changes)
    first_label, second_label = get_labels(first, second)
    assert expected in second_label and expected not in first_label


def test_a_shipped_run_shares_a_row_with_another_seed(tmp_path):
    shipped = load_run("icons/resnet10")
    settings = shipped.recipe.settings.change({"seed": 1})
    config = Trainer(load_splits(settings)).create_run_config("resnet10", settings)
    Run(config, shipped.model, []).save(tmp_path / "seed1")
    Run(replace(config, code=["edited"]), shipped.model, []).save(tmp_path / "edited")
    names = ["icons/resnet10", str(tmp_path / "seed1"), str(tmp_path / "edited")]
    groups = group_runs(summarize_runs(names, [], None, None))
    assert [group.seeds for group in groups] == [[0, 1], [1]]


def test_seeds_of_edited_code_are_not_grouped():
    first = make_summary(name="old", code=["1"])
    second = make_summary(changes={"seed": 1}, name="new", code=["2"])
    assert get_labels(first, second) == ["Joint classifier, run=old", "Joint classifier, run=new"]


def test_a_copy_counts_once_and_a_repeated_seed_gets_its_own_row(save_run, caplog):
    save_run("first")
    shutil.copytree("first", "copy")
    save_run("repeat", weight_scale=2)
    table = compare_runs(["first", "./first/", "copy", "repeat"], episodes=2).table
    assert [(row["runs"], row["seeds"]) for row in table] == [("first", 1), ("repeat", 1)]
    assert table[1]["label"] == "Joint classifier, run=repeat"
    assert "Leaving out copy, which is the same run as first" in caplog.text


# Statistics


def test_a_margin_over_unequal_seed_counts_uses_the_pooled_variance_and_students_t():
    baseline, two_seeds, one_seed = make_comparison([49, 50, 51], [51, 55], [60]).table
    pooled_std = ((2 + 8) / 3) ** 0.5
    t = 3.1824  # the 97.5% quantile at 3 degrees of freedom
    assert (baseline["accuracy"], baseline["ci95"]) == pytest.approx((50, 1.96 * 10 / 20))
    assert (baseline["seed_std"], baseline["margin"], one_seed["seed_std"]) == (1, None, None)
    assert (two_seeds["margin"], one_seed["margin"]) == pytest.approx((3, 10))
    for row, seed_count in ((two_seeds, 2), (one_seed, 1)):
        expected = t * pooled_std * (1 / 3 + 1 / seed_count) ** 0.5
        assert row["margin_ci95"] == pytest.approx(expected, rel=1e-4)
        assert row["margin_covers"] == "episodes and unpaired seeds"


def test_rows_with_the_same_seeds_are_paired_within_each_seed():
    _, row = make_comparison([40, 50, 60], [41.9, 52, 62.1]).table
    assert (row["margin"], row["margin_ci95"]) == pytest.approx((2, 4.3027 * 0.1 / 3**0.5), 1e-4)
    assert row["margin_covers"] == "episodes and paired seeds"
    assert row["margin_episode_ci95"] == pytest.approx(0, abs=1e-9)
    # A sweep pools its residuals (±1/3, ±1/3 and ±2/3), with (3 - 1) * (2 - 1) degrees of freedom.
    _, row, _ = make_comparison([40, 60], [42, 62], [44, 66]).table
    assert row["margin_ci95"] == pytest.approx(4.3027 * (4 / 3 / 2) ** 0.5, 1e-4)
    (group,) = group_runs([make_summary(changes={"seed": seed}) for seed in (10, 2)])
    assert group.seeds == [2, 10]


def test_a_row_that_no_seed_affects_does_not_narrow_an_interval():
    expected = 4.3027 * 2 / 3**0.5  # a one-sample t interval, with a standard deviation of 2
    _, row = make_comparison([50, 50, 50], [52, 54, 56]).table
    assert row["margin_ci95"] == pytest.approx(expected, 1e-4)
    _, without_constant_row = make_comparison([49, 51], [55, 53]).table
    _, row, _ = make_comparison([49, 51], [55, 53], [40, 40]).table
    assert row["margin_ci95"] == without_constant_row["margin_ci95"]
    assert "covers episodes only" in make_comparison([50, 50], [53]).format_caption()


def test_without_repeated_seeds_a_margin_is_paired_and_says_that_it_covers_only_episodes():
    comparison = make_comparison([50], [53])
    comparison.accuracies[5][1] += EPISODE_EFFECTS / 10
    assert "| +3.00 ± 0.10 " in comparison.to_markdown()
    assert "covers episodes only" in comparison.to_latex()


# Episodes


def test_runs_of_other_sizes_seeds_and_tasks_get_the_episodes_of_evaluate(save_run):
    save_run("small", changes={"images.size": 16, "seed": 4, "shots": 1, "test_queries": 3})
    save_run("large", "st-net")
    comparison = compare_runs(["small", "large"], episodes=6, seed=7, split="validation")
    assert list(comparison.accuracies) == [1, 5]
    for shots, accuracies in comparison.accuracies.items():
        for name, size, (actual,) in zip(["small", "large"], [16, 32], accuracies, strict=True):
            images = load_icon_set("validation", size)
            expected = evaluate(
                load_run(name).model, images, 6, seed=7, shots=shots, test_queries=3
            )
            assert actual.tolist() == expected.per_episode.tolist()
    assert [row["transductive"] for row in comparison.table] == [False, True] * 2


def test_the_source_split_and_the_protocol_reach_the_model(save_run, cdfsl):
    save_run("run", "me-d2n")
    options = ["--split", "source", "--protocol", "published", "--episodes", 4]
    expected = json.loads(cdfsl("evaluate", "run", "--json", *options))
    output = cdfsl("compare", "run", *options)
    assert f"{expected['accuracy']:.2f} ± {expected['ci95']:.2f}" in output
    assert "published protocol" in output and "ME-D2N †" in output


def test_no_run_is_scored_on_a_class_or_an_image_that_another_trained_on(save_run, tmp_path):
    first = write_noise_classes(tmp_path / "a", make_class_sizes("a", 4, 6), seed=1)
    second = write_noise_classes(tmp_path / "b", make_class_sizes("b", 4, 6), seed=2)
    classes = dict.fromkeys(["a00", "b00", "c0", "c1"], 6)
    target = write_noise_classes(tmp_path / "c", classes, seed=3)
    shutil.copy(first / "a00/00.png", target / "c0/00.png")
    shutil.copy(second / "b00/00.png", target / "c0/01.png")
    changes = {"ways": 2, "shots": 1, "test_queries": 5, "images.size": 16}
    runs = [save_run(f"on-{path.name}", changes=changes, target=path) for path in (first, second)]
    with pytest.raises(InputError, match="different targets: .*a, .*b. Choose one with --target"):
        compare_runs(runs)
    sampler = compare_runs(runs, target, episodes=2).sampler
    assert (sampler.images.classes, sampler.images.sizes.tolist()) == (["c0", "c1"], [4, 6])
    assert sampler.queries == 3


def test_a_source_only_run_is_scored_on_the_target_of_the_others(save_run, tmp_path):
    target = write_noise_classes(tmp_path / "target", make_class_sizes("a", 8, 6))
    save_run("run", changes={"ways": 2, "shots": 1, "test_queries": 2}, target=target)
    sampler = compare_runs(["icons/resnet18", "run"], shots=1, episodes=2).sampler
    assert sampler.images.classes == ["a03", "a07"]


def test_a_frozen_timm_model_is_a_row_without_seed_variance(save_run, cdfsl, monkeypatch):
    create_timm_model = timm.create_model

    def create_offline_model(name, pretrained=False, **arguments):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return create_timm_model(name, **arguments)

    monkeypatch.setattr(timm, "create_model", create_offline_model)
    name = "test_resnet.r160_in1k"
    changes = {"backbone.name": name, "pretrain.steps": 0, "images.size": 16, "shots": 1}
    runs = [save_run(f"seed{seed}", "dapn", changes | {"seed": seed}) for seed in (0, 1)]
    comparison = compare_runs(["test_resnet", *runs], episodes=4)
    frozen, fine_tuned = comparison.table
    assert (frozen["label"], fine_tuned["label"]) == (f"Frozen {name}", f"DAPN ({name})")
    options = ["--image-size=16", "--shots=1", "--episodes=4", "--json"]
    assert frozen["accuracy"] == json.loads(cdfsl("evaluate", name, *options))["accuracy"]
    accuracies = [50 + EPISODE_EFFECTS[None], np.add.outer([52, 54], EPISODE_EFFECTS)]
    _, row = replace(comparison, accuracies={1: accuracies}).table
    assert row["margin_ci95"] == pytest.approx(12.706, 1e-4)  # t times the two seeds' error of 1
    saved = save_run("frozen", "resnet10", changes | {"seed": 1})
    (group,) = group_runs(summarize_runs([saved, "test_resnet"], [], None, None))
    assert (group.label, len(group.runs)) == (f"Frozen {name}", 1)
    assert "Leave out --image-size" in cdfsl("compare", *runs, "--image-size=32")


def test_an_official_checkpoint_is_a_row(tmp_path):
    model = create_model("resnet10", Settings(), {"source": [""]})
    weights = model.backbone.state_dict(prefix="backbone.")
    state = {get_official_name(name): tensor for name, tensor in weights.items()}
    torch.save({"state": state}, tmp_path / "399.tar")
    with pytest.raises(InputError, match="No run records a target"):
        compare_runs([tmp_path / "399.tar"])
    target = write_noise_classes(tmp_path / "target", make_class_sizes("a", 2, 2))
    task = {"ways": 2, "shots": 1, "queries": 1, "episodes": 2}
    table = compare_runs([tmp_path / "399.tar", "icons/resnet10"], target, **task).table
    assert [row["training.images.size"] for row in table] == ["224", "32"]


def test_wrong_input_names_the_run_or_the_option(save_run, cdfsl):
    save_run("head", "st-net")
    shutil.copytree("head", "unfinished")
    Path("unfinished/weights.safetensors").rename("unfinished/checkpoint.safetensors")
    assert "unfinished has not finished training" in cdfsl("compare", "head", "unfinished")
    assert "missing holds no run.json" in cdfsl("compare", "head", "runs/missing")
    assert "Cannot score head. This graph head" in cdfsl("compare", "head", "--ways", 3)
    assert "Leave out --target" in cdfsl("compare", "head", "--split=source", "--target=icons")
    assert "Episodes need 58 images" in cdfsl("compare", "head", "--shots", 50)
    for runs in ([], "head"):
        with pytest.raises(InputError, match="give a list"):
            compare_runs(runs)


# Files


def test_a_run_name_stays_text_in_every_file(tmp_path):
    name = r"=1|$\a_{$ " + "long" * 30
    comparison = make_comparison([50], [40], name=name)
    groups = [replace(group, label=f"{name}{i}") for i, group in enumerate(comparison.groups)]
    comparison = replace(comparison, groups=groups)
    comparison.save(tmp_path)
    _, row = csv.DictReader((tmp_path / "comparison.csv").read_text().splitlines())
    assert (row["runs"], row["label"], row["margin"]) == (f"'{name}", f"'{name}1", "-10.00")
    assert row["training.joint.steps"] == "1"
    assert r"| =1\|\$\\a\_{\$ long" in (tmp_path / "comparison.md").read_text()
    latex = (tmp_path / "comparison.tex").read_text()
    assert r"=1\textbar{}\$\textbackslash{}a\_\allowbreak{}\{\$ long" in latex

    figure = comparison.plot()
    figure.draw_without_rendering()
    accuracy_ax, margin_ax = figure.axes
    upper, lower = (label.get_window_extent() for label in accuracy_ax.get_yticklabels())
    assert upper.x0 >= 0 and not upper.overlaps(lower)
    assert accuracy_ax.get_window_extent().width > 2 * figure.dpi
    assert margin_ax.containers[0][0].get_xydata().tolist() == [[-10, 1]]


def test_a_foreign_output_file_is_refused_before_any_run_is_opened(cdfsl, tmp_path):
    (tmp_path / "comparison.tex").write_text("mine")
    assert "comparison.tex was edited" in cdfsl("compare", "missing", "--out", tmp_path)
