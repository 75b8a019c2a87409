import json
import tomllib
from itertools import combinations
from pathlib import Path

import numpy as np

from cdfsl_core.data.icons import ICON_DIRECTORY, load_icon_set
from cdfsl_core.data.splits import load_splits
from cdfsl_core.presets import preset

INDEX = json.loads((ICON_DIRECTORY / "index.json").read_text("utf-8"))
SPLITS = [name for name in INDEX if not name.endswith("twins")]


def test_splits_share_no_class_or_synonym():
    for first, second in combinations(SPLITS, 2):
        assert not INDEX[first].keys() & INDEX[second].keys()
    lists = tomllib.loads(
        (Path(__file__).parents[2] / "scripts/icon_classes.toml").read_text("utf-8")
    )
    names = [
        name
        for group in lists.values()
        for text in group.values()
        for name in text.replace("|", " ").split()
    ]
    assert len(names) == len(set(names))
    assert {class_name for split in SPLITS for class_name in INDEX[split]} <= set(names)


def test_splits_share_no_image():
    pixels = {name: {image.tobytes() for image in load_icon_set(name).array} for name in INDEX}
    for first, second in combinations(INDEX, 2):
        assert not pixels[first] & pixels[second], (first, second)


def test_the_source_is_gray_and_the_target_is_not():
    for name in INDEX:
        color_fraction = (np.ptp(load_icon_set(name).array, axis=-1).max((1, 2)) > 0).mean()
        assert (
            color_fraction > 0.9
            if name in ("auxiliary", "validation", "novel")
            else color_fraction == 0
        )


def test_every_method_gets_the_same_five_auxiliary_images():
    first, second = (
        load_splits(preset("tutorial", family, shots)).auxiliary
        for family, shots in [("me-d2n", 5), ("dapn", 1)]
    )
    assert set(first.sizes) == {5}
    assert first.fingerprint == second.fingerprint


def test_every_set_used_is_credited_under_an_open_license():
    rows = [
        line.split(" | ")
        for line in (ICON_DIRECTORY / "ATTRIBUTION.md").read_text("utf-8").splitlines()
        if line.startswith("| `")
    ]
    used = {
        icon.split(":")[0] for split in INDEX.values() for icons in split.values() for icon in icons
    }
    assert {row[0].strip("| `") for row in rows} == used
    allowed = ("[MIT]", "[Apache-2.0]", "[ISC]", "[BSD-", "[CC0-", "[CC-BY-3.0]", "[CC-BY-4.0]")
    assert all(row[-2].startswith(allowed) for row in rows)


def test_icons_are_resized():
    small, large = load_icon_set("validation"), load_icon_set("validation", 48)
    assert large.array.shape == (len(small), 48, 48, 3)
    np.testing.assert_allclose(large.array.mean((1, 2)), small.array.mean((1, 2)), atol=2)
