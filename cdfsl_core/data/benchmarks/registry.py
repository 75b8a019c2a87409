"""The papers' data sets by name. Each has its own directory under CDFSL_DATA."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from pathlib import Path

import numpy as np

from cdfsl_core.data.benchmarks import layouts, pickles
from cdfsl_core.data.benchmarks.layouts import Reader, Splitter, split_as_published, split_by_index
from cdfsl_core.data.benchmarks.pencil import decode_pencil_files
from cdfsl_core.data.directories import (
    Contents,
    decode_files,
    list_subdirectories,
    scan_class_directories,
)
from cdfsl_core.errors import InputError
from cdfsl_core.utils.storage import find_data_path


@dataclass(frozen=True)
class Benchmark:
    """A named data set.

    Attributes:
        name: The name of its directory.
        class_counts: The numbers of train, val and test classes.
        layouts: Paths in its directory, each with its reader. The first that exists is read.
        split_classes: Divides its classes into train, val and test.
        uses_dapn_splits: Whether, as a target, its val classes are the auxiliary ones, as in DAPN.
        urls: The files to download. Empty if it must be installed manually.
        instructions: How to obtain it manually.
        max_images: An upper bound that excludes a larger edition with the same classes.
        class_aliases: For a class, its space-separated names in other data sets.
        decode: Maps image paths and a size to a (N, size, size, 3) uint8 array.
        caveat: A notice that is shown whenever it is listed or used.
    """

    name: str
    class_counts: tuple[int, int, int]
    layouts: Mapping[str, Reader]
    split_classes: Splitter = split_by_index
    uses_dapn_splits: bool = False
    urls: tuple[str, ...] = ()
    instructions: str = ""
    max_images: float = inf
    class_aliases: Mapping[str, str] = field(default_factory=dict)
    decode: Callable[..., np.ndarray] = decode_files
    caveat: str = ""

    @property
    def directory(self) -> Path:
        """The data set's directory, which may not exist."""
        return find_data_path(self.name)

    def find_layout(self, directory: Path | None = None) -> str | None:
        """The first key of `layouts` that exists in `directory` (by default its own), or None."""
        directory = directory or self.directory
        for path in self.layouts:
            if (directory / path).exists() and (path != "." or list_subdirectories(directory)):
                return path
        return None

    def read_contents(self, directory: Path | None = None) -> Contents:
        """The image files by class in `directory` (by default its own), before the split."""
        directory = directory or self.directory
        path = self.find_layout(directory)
        if path is None:
            raise InputError(
                f"The data set {self.name} is not in {directory}. Set CDFSL_DATA to the directory "
                f"that holds '{self.name}', or run: cdfsl data get {self.name}"
            )
        return self.layouts[path](directory / path)

    def read_splits(self, directory: Path | None = None) -> list[Contents]:
        """The train, val and test classes in `directory` (by default its own).

        Raises:
            InputError: The class counts are wrong. One missing class would shift the whole split.
        """
        parts = self.split_classes(self.read_contents(directory))
        class_counts = tuple(map(len, parts))
        image_count = sum(len(files) for part in parts for files in part.values())
        if class_counts != self.class_counts or image_count > self.max_images:
            raise InputError(
                f"{directory or self.directory} is incomplete, or is not {self.name}: it has "
                f"{image_count} images in {class_counts} classes, where the splits should have "
                f"{self.class_counts}. Move it away and run: cdfsl data get {self.name}"
            )
        return parts


# TU-Berlin's classes, and the mini-ImageNet classes that are the same thing or a kind of it.
MINI_IMAGENET_ALIASES = {
    "ant": "n02219486",
    "bell": "n03017168",  # chime
    "bowl": "n03775546",  # mixing bowl
    "bus": "n04146614",  # school bus
    "cabinet": "n03337140",  # filing cabinet
    "cannon": "n02950826",
    "crab": "n01981276",  # king crab
    "dog": "n02089867 n02091244 n02091831 n02099601 n02101006 n02105505 n02108089 n02108551 "
    "n02108915 n02110063 n02110341 n02111277 n02113712",
    "fish": "n02606052",  # rock beauty
    "flying_bird": "n01532829 n01558993 n01843383 n01855672",  # finch, robin, toucan, goose
    "frying-pan": "n03400231",
    "guitar": "n03272010",  # electric guitar
    "hot-dog": "n07697537",
    "hourglass": "n03544143",
    "ipod": "n03584254",
    "lion": "n02129165",
    "mushroom": "n13054560",  # bolete
    "piano": "n04515003",  # upright piano
    "sailboat": "n02981792 n04612504",  # catamaran, yawl
    "ship": "n02687172",  # aircraft carrier
    "shoe": "n03047690",  # clog
    "snake": "n01749939",  # green mamba
    "standing_bird": "n01532829 n01558993 n01843383 n01855672",
    "truck": "n03417042",  # garbage truck
    "vase": "n04522168",
}

DOMAINNET_URL = "http://csr.bu.edu/ftp/visda/2019/multi-source"
FLOWERS_URL = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102"

STORED_BENCHMARKS = [
    Benchmark(
        "mini-imagenet",
        (64, 16, 20),
        {
            "train": layouts.read_mini_imagenet,
            "mini_imagenet_full_size/train": layouts.read_mini_imagenet,
            "train.csv": layouts.read_ravi_lists,
        },
        partial(split_as_published, name="mini-imagenet"),
        uses_dapn_splits=True,
        instructions="Build it from ImageNet: use its train directory (a link will do) with Ravi's "
        "train.csv, val.csv and test.csv beside it. {train,val,test}/<WordNet id>/ directories "
        "also work, as do the CSV files beside a directory called images.",
    ),
    Benchmark(
        "tiered-imagenet",
        (351, 97, 160),
        {
            "train": partial(layouts.read_imagenet, name="tiered-imagenet"),
            "train_labels.pkl": pickles.read_tiered_pickles,
        },
        partial(split_as_published, name="tiered-imagenet"),
        uses_dapn_splits=True,
        instructions="Use ImageNet's train directory (a link will do), or Ren's "
        "{train,val,test}_images_png.pkl and {train,val,test}_labels.pkl.",
    ),
    Benchmark(
        "cub",
        (100, 50, 50),
        {"CUB_200_2011/images": scan_class_directories},
        urls=("https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",),
    ),
    Benchmark(
        "cars",
        (98, 49, 49),
        {"cars_train": layouts.read_cars},
        instructions="Stanford no longer hosts it, so get two archives. The images: a copy of "
        "cars_train.tgz, or https://s3.amazonaws.com/fast-ai-imageclas/stanford-cars.tgz . The "
        "labels, which that mirror lacks: a copy of car_devkit.tgz, or of its cars_train_annos.mat "
        "and cars_meta.mat.",
    ),
    Benchmark(
        "places",
        (183, 91, 91),
        {"places365_standard/train": partial(scan_class_directories, max_images=200)},
        urls=("http://data.csail.mit.edu/places/places365/places365standard_easyformat.tar",),
    ),
    Benchmark(
        "plantae",
        (100, 50, 50),
        dict.fromkeys(["Plantae", "train_val2018/Plantae", "images"], scan_class_directories),
        layouts.split_plantae,
        instructions="It is the Plantae directory of iNaturalist 2018 (120 GB): https://"
        "ml-inat-competition-datasets.s3.amazonaws.com/2018/train_val2018.tar.gz .",
    ),
    *(
        Benchmark(
            f"domainnet-{domain}",
            (220, 55, 70),
            {domain: scan_class_directories},
            partial(split_as_published, name="domainnet"),
            uses_dapn_splits=True,
            urls=(f"{DOMAINNET_URL}/{domain}.zip",),
        )
        for domain in ("real", "sketch")
    ),
    Benchmark(
        "cub2010",
        (100, 50, 50),
        {"images": scan_class_directories},
        instructions="Download the images of Caltech-UCSD Birds 200, the 2010 edition.",
        max_images=6033,
    ),
    Benchmark(
        "flowers102",
        (51, 26, 25),
        {"jpg": layouts.read_flowers, ".": scan_class_directories},
        urls=(f"{FLOWERS_URL}/102flowers.tgz", f"{FLOWERS_URL}/imagelabels.mat"),
    ),
    Benchmark(
        "tu-berlin",
        (125, 63, 62),
        {"png": layouts.read_sketches, ".": layouts.read_sketches},
        urls=("https://cybertron.cg.tu-berlin.de/eitz/projects/classifysketch/sketches_png.zip",),
        class_aliases=MINI_IMAGENET_ALIASES,
    ),
]
BENCHMARKS = {benchmark.name: benchmark for benchmark in STORED_BENCHMARKS}
PENCIL_CAVEAT = "drawn by our own filter, so scores are not comparable with DAPN's"
for original in ("mini-imagenet", "tiered-imagenet"):  # the pencil variants read the same files
    BENCHMARKS[f"{original}-pencil"] = replace(
        BENCHMARKS[original], decode=decode_pencil_files, caveat=PENCIL_CAVEAT
    )
