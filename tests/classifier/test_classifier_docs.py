"""The classifier's documentation matches its records, and its examples run."""

import json
import re
from pathlib import Path
from statistics import mean

import pytest

from cdfsl_core.data.icons import load_icon_set
from cdfsl_core.tutorial import save_class_directories
from cdfsl_core.utils.storage import SHIPPED_DIRECTORY

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/your-own-images.md").read_text(encoding="utf-8")
README = (ROOT / "README.md").read_text(encoding="utf-8")
TITLES = {
    "cars": "Cars",
    "cub": "Birds",
    "sketches": "Sketches",
    "flowers": "Flowers",
    "mini-imagenet": "mini-ImageNet",
    "steel": "Steel defects",
    "textures": "Textures",
    "brain-mri": "Brain MRI",
    "pacs": "PACS",
}
RECORDS = {
    title: json.loads((SHIPPED_DIRECTORY / f"records/classifier/{name}.json").read_bytes())
    for name, title in TITLES.items()
}
SHOT_KEYS = ("1", "3", "10", "unequal")
THREE_SHOT_METRICS = [record["shots"]["3"] for record in RECORDS.values()]


def compute_error_ratio(metrics, name="default"):
    return (100 - metrics[name]) / (100 - metrics["prototypes"])


def compute_mean_ratio(name="default", shots="3", excluded_title=None):
    records = [record for title, record in RECORDS.items() if title != excluded_title]
    return mean(compute_error_ratio(record["shots"][shots], name) for record in records)


def format_row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def format_accuracy_rows():
    for title, record in RECORDS.items():
        metrics = record["shots"]["3"]
        names = ("prototypes", "logistic_dinov2", "logistic_clip", "default")
        accuracies = [f"{metrics[name]:.1f}" for name in names]
        accuracies[-1] += f" ± {metrics['gain_ci95']:.1f}"
        ratios = [f"{compute_error_ratio(metrics):.2f}" for metrics in record["shots"].values()]
        yield format_row(title, record["ways"], *accuracies, *ratios)
    for title, excluded_title in [("Mean", None), ("Mean without flowers", "Flowers")]:
        ratios = [compute_mean_ratio("default", shots, excluded_title) for shots in SHOT_KEYS]
        yield format_row(title, *[""] * 5, *(f"{ratio:.2f}" for ratio in ratios))


def format_variant_rows():
    variants = {
        "The default": "default",
        "`--transductive`": "transductive",
        "`--no-class-names`": "no_names",
        "Meaningless names": "meaningless_names",
        "Each class with another's name": "wrong_names",
        "Without CLIP": "no_clip",
        "Logistic regression on CLIP": "logistic_clip",
        "Logistic regression on DINOv2-S": "logistic_dinov2",
        "Prototypes on DINOv2-S": "prototypes",
    }
    for title, name in variants.items():
        cells = []
        for shots in SHOT_KEYS:
            accuracies = [record["shots"][shots].get(name) for record in RECORDS.values()]
            cells.append(f"{mean(accuracies):.1f}" if all(accuracies) else "")
        yield format_row(title, *cells, f"{compute_mean_ratio(name, '3', 'Flowers'):.2f}")


def format_unknown_class_rows():
    def format_cells(metrics):
        yield f"{metrics['auroc'] / 100:.2f}"
        yield from (f"{metrics[name]:.0f}" for name in ("known_kept", "unknown_rejected"))
        yield f"{metrics['transductive'] - metrics['default']:+.1f}"
        for name in ("imbalanced", "unknown"):
            yield f"{metrics[f'{name}_transductive'] - metrics[name]:+.1f}"
        yield f"{metrics['estimate'] - metrics['default']:+.1f}"
        yield f"{metrics['calibration_error']:.1f}"

    for title, metrics in zip(RECORDS, THREE_SHOT_METRICS, strict=True):
        yield format_row(title, *format_cells(metrics))
    names = THREE_SHOT_METRICS[-1]
    means = {name: mean(metrics[name] for metrics in THREE_SHOT_METRICS) for name in names}
    yield format_row("Mean", *format_cells(means))


def format_auxiliary_rows():
    for title, record in RECORDS.items():
        if "auxiliary" in record["shots"]["1"]:
            gains = [row["auxiliary"] - row["default"] for row in record["shots"].values()]
            yield format_row(title, *(f"{gain:+.1f}" for gain in gains))


TABLES = [
    format_accuracy_rows,
    format_variant_rows,
    format_unknown_class_rows,
    format_auxiliary_rows,
]


@pytest.mark.parametrize("format_rows", TABLES)
def test_the_tables_match_the_records(format_rows):
    assert "\n".join(format_rows()) in MANUAL


def test_the_headline_is_the_mean_error_ratio():
    headline = f"{1 - compute_mean_ratio(excluded_title='Flowers'):.0%} fewer errors"
    assert sum(compute_error_ratio(metrics) < 1 for metrics in THREE_SHOT_METRICS) == 8
    assert headline in MANUAL
    assert headline in README


def test_the_readme_examples_classify_images(cdfsl, tmp_path, monkeypatch, capsys):
    icons = load_icon_set("validation")
    icons = icons.select_classes(icons.classes[:2])
    save_class_directories(icons, tmp_path / "examples", range(2))
    save_class_directories(icons, tmp_path / "unlabelled", range(2, 3))
    monkeypatch.chdir(tmp_path)
    output = cdfsl(*re.search(r"cdfsl (predict .+) > labels.csv", README)[1].split())
    assert [row.split(",")[1] for row in output.splitlines()] == ["label", *icons.classes]
    exec(re.search(r"```python\n(.+?)```", README, re.S)[1], {})
    assert re.findall("'(.+?)'", capsys.readouterr().out) == icons.classes
