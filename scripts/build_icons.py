"""Render the embedded icons from Iconify's collection.

    npm pack @iconify/json@2.2.562 && tar xzf iconify-json-2.2.562.tgz
    pip install resvg-py
    python scripts/build_icons.py package

Each split becomes one PNG sprite sheet of 32 px tiles. `index.json` names the icon on each tile,
class by class, and `ATTRIBUTION.md` credits the sets that were used.
"""

import hashlib
import io
import json
import math
import sys
import tomllib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import resvg_py
from PIL import Image, ImageFilter

from cdfsl_core.data.icons import COLUMNS, ICON_DIRECTORY, ICON_SIZE

LICENSES = {"MIT", "Apache-2.0", "ISC", "BSD-3-Clause", "CC0-1.0", "CC-BY-3.0", "CC-BY-4.0"}
SKIPPED_CATEGORIES = {"Logos", "Flags", "Programming"}
# Animated sets render as their empty first frame; fluent-emoji is fluent-emoji-flat with shading.
SKIPPED_SETS = {"line-md", "svg-spinners", "meteocons", "fluent-emoji"}
STYLE_WORDS = {
    *("outline", "outlined", "fill", "filled", "solid", "line", "linear", "bold", "light", "thin"),
    *("regular", "round", "rounded", "sharp", "flat", "remix", "01", "02"),
    *("12", "16", "20", "24", "28", "32", "48"),
}
MAX_CORRELATION = 0.95  # between two blurred images; above it, they are near-duplicates
MIN_PIXEL_STD = 8  # below it, an image is blank
RESTYLED_PREFIX = "withicons"  # these sets all restyle the same drawings
MAX_RESTYLED_ICONS = 3  # per class
MIN_EVALUATION_IMAGES = 13  # 5 shots and 8 queries
COLOR_SPLITS = ("auxiliary", "validation", "novel")
SVG_TEMPLATE = (
    '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    ' width="128" height="128" viewBox="{left} {top} {width} {height}">{body}</svg>'
)


@dataclass(frozen=True)
class Icon:
    """The `svg` source of the icon `name` in the Iconify set `prefix`."""

    prefix: str
    name: str
    svg: str

    @property
    def id(self) -> str:
        """Iconify's identifier, `prefix:name`."""
        return f"{self.prefix}:{self.name}"


Catalog = dict[str, list[Icon]]  # name without style suffixes -> icons
Split = dict[str, dict[str, Image.Image]]  # class name -> icon id -> image


def strip_style(prefix: str, name: str, is_color: bool) -> str:
    """Returns the icon `name` of the set `prefix` without its style: `heart-24-filled` -> `heart`.

    If the set `is_color`, a variant number is removed too: `camera-2` -> `camera`.
    """
    words = name.split("-")
    if prefix == "ic":  # this set puts the style first
        words = words[1:]
    suffixes = STYLE_WORDS | {"1", "2"} if is_color else STYLE_WORDS
    while len(words) > 1 and words[-1] in suffixes:
        words.pop()
    return "-".join(words)


def read_catalog(package_directory: Path, sets: dict[str, dict], is_color: bool) -> Catalog:
    """Reads the icons of every usable set.

    Args:
        package_directory: The unpacked `@iconify/json` package.
        sets: Set prefix -> its metadata, from `collections.json`.
        is_color: Whether to read the colour sets or the monochrome ones.
    """
    catalog = defaultdict(list)
    for prefix, metadata in sets.items():
        if (
            bool(metadata.get("palette")) != is_color
            or metadata["license"].get("spdx") not in LICENSES
            or metadata.get("category") in SKIPPED_CATEGORIES
            or prefix in SKIPPED_SETS
            or prefix.endswith("-brands")
        ):
            continue
        collection = json.loads((package_directory / "json" / f"{prefix}.json").read_bytes())
        for name, icon in collection["icons"].items():
            fields = {"left": 0, "top": 0, "width": 16, "height": 16} | collection | icon
            svg = SVG_TEMPLATE.format_map(fields)
            catalog[strip_style(prefix, name, is_color)].append(Icon(prefix, name, svg))
    return catalog


def render_icon(icon: Icon) -> Image.Image:
    """Returns `icon` as an RGB image of `ICON_SIZE` px, on white."""
    png = resvg_py.svg_to_bytes(svg_string=icon.svg, skip_system_fonts=True)
    foreground = Image.open(io.BytesIO(bytes(png))).convert("RGBA")
    background = Image.new("RGBA", foreground.size, "white")
    image = Image.alpha_composite(background, foreground).convert("RGB")
    # The shipped runs' fingerprints depend on these pixels, so the filter must stay bilinear.
    return image.resize((ICON_SIZE, ICON_SIZE), Image.Resampling.BILINEAR)


def compute_signature(image: Image.Image) -> np.ndarray:
    """Returns the blurred grey `image` as a centred unit vector, for computing correlations."""
    blurred = image.convert("L").filter(ImageFilter.GaussianBlur(0.7))
    values = np.asarray(blurred, float).ravel()
    centered = values - values.mean()
    return centered / np.linalg.norm(centered)


def render_class(
    entry: str, catalog: Catalog, max_per_set: int, max_images: int
) -> dict[str, Image.Image]:
    """Renders one class in a fixed pseudo-random order, without blank images or near-duplicates.

    Args:
        entry: The class's name and its synonyms, separated by "|".
        catalog: The icons to select from.
        max_per_set: The maximum number of icons from one set.
        max_images: The maximum number of icons in total.

    Returns:
        Icon id -> image.
    """
    icons = [icon for name in entry.split("|") for icon in catalog.get(name, [])]
    icons.sort(key=lambda icon: hashlib.sha256(icon.id.encode()).digest())
    images: dict[str, Image.Image] = {}
    signatures: list[np.ndarray] = []
    set_counts: Counter[str] = Counter()
    restyled_count = 0
    for icon in icons:
        if len(images) == max_images:
            break
        if set_counts[icon.prefix] == max_per_set:
            continue
        is_restyled = icon.prefix.startswith(RESTYLED_PREFIX)
        if is_restyled and restyled_count == MAX_RESTYLED_ICONS:
            continue
        image = render_icon(icon)
        if np.asarray(image).std() < MIN_PIXEL_STD:
            continue
        signature = compute_signature(image)
        if any(signature @ other > MAX_CORRELATION for other in signatures):
            continue
        images[icon.id] = image
        signatures.append(signature)
        set_counts[icon.prefix] += 1
        restyled_count += is_restyled
    return images


def render_split(entries: list[str], catalog: Catalog, max_per_set: int, max_images: int) -> Split:
    """Calls `render_class` with these arguments for each of `entries`, in alphabetical order."""
    return {
        entry.split("|")[0]: render_class(entry, catalog, max_per_set, max_images)
        for entry in sorted(entries)
    }


def build_splits(monochrome: Catalog, color: Catalog) -> dict[str, Split]:
    """Returns every split by name: the source's from `monochrome`, the target's from `color`."""
    class_lists = tomllib.loads(Path(__file__).with_name("icon_classes.toml").read_text())
    source, target = class_lists["source"], class_lists["target"]
    splits = {
        "source": render_split(source["train"].split(), monochrome, 2, 100),
        "source_validation": render_split(source["validation"].split(), monochrome, 1, 30),
        "source_test": render_split(source["test"].split(), monochrome, 1, 30),
        "auxiliary": render_split(target["auxiliary"].split(), color, 1, 10),
    }
    candidates = [
        entry
        for entry in sorted(target["evaluation"].split())
        if len(render_class(entry, color, 1, 30)) >= MIN_EVALUATION_IMAGES
    ]
    validation = [entry for index, entry in enumerate(candidates) if index % 5 in (1, 3)]
    novel = [entry for entry in candidates if entry not in validation]
    for name, entries in (("validation", validation), ("novel", novel)):
        splits[name] = render_split(entries, color, 1, 30)
        splits[f"{name}_twins"] = render_split(entries, monochrome, 1, 20)  # in the source style
    return splits


def write_sprite_sheet(path: Path, split: Split) -> None:
    """Saves the images of `split` as one PNG at `path`. It is greyscale for a monochrome split."""
    tiles = [image for images in split.values() for image in images.values()]
    row_count = math.ceil(len(tiles) / COLUMNS)
    sheet = Image.new("RGB", (COLUMNS * ICON_SIZE, row_count * ICON_SIZE), "white")
    for index, tile in enumerate(tiles):
        row, column = divmod(index, COLUMNS)
        sheet.paste(tile, (column * ICON_SIZE, row * ICON_SIZE))
    if path.stem not in COLOR_SPLITS:
        sheet = sheet.convert("L")
    sheet.save(path, optimize=True)


def format_attribution(sets: dict[str, dict], set_counts: Counter[str]) -> str:
    """Returns ATTRIBUTION.md, from each set's metadata in `sets` and icon count in `set_counts`."""
    lines = [
        "# Icon credits\n",
        "The icons are the work of the authors below, collected by [Iconify](https://iconify.design)",
        "(`@iconify/json` 2.2.562). Each stays under its own licence, whose text and",
        "copyright notice are linked. We changed them by rendering them at "
        f"{ICON_SIZE} px on white.",
        "`index.json` gives the set and name of every tile, as `set:name`.\n",
        "| Set | Name | Author | Licence | Icons used |",
        "|---|---|---|---|---|",
    ]
    for prefix, count in sorted(set_counts.items()):
        metadata = sets[prefix]
        author = metadata["author"]
        credit = f"[{author['name']}]({author['url']})" if "url" in author else author["name"]
        spdx_id = metadata["license"]["spdx"]
        url = metadata["license"].get("url", f"https://spdx.org/licenses/{spdx_id}.html")
        name = metadata["name"]
        lines.append(f"| `{prefix}` | {name} | {credit} | [{spdx_id}]({url}) | {count} |")
    return "\n".join(lines) + "\n"


def main(package_directory: Path) -> None:
    """Overwrites the shipped icons with those rendered from Iconify's `package_directory`."""
    sets = json.loads((package_directory / "collections.json").read_bytes())
    monochrome = read_catalog(package_directory, sets, is_color=False)
    color = read_catalog(package_directory, sets, is_color=True)
    index = {}  # split name -> class name -> icon ids
    set_counts: Counter[str] = Counter()
    for name, split in build_splits(monochrome, color).items():
        write_sprite_sheet(ICON_DIRECTORY / f"{name}.png", split)
        index[name] = {class_name: list(images) for class_name, images in split.items()}
        for images in split.values():
            set_counts.update(icon_id.split(":")[0] for icon_id in images)
        sizes = [len(images) for images in split.values()]
        print(f"{name}: {len(sizes)} classes, {sum(sizes)} images, {min(sizes)}-{max(sizes)} each")
    (ICON_DIRECTORY / "index.json").write_text(json.dumps(index, indent=0) + "\n")
    (ICON_DIRECTORY / "ATTRIBUTION.md").write_text(format_attribution(sets, set_counts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
