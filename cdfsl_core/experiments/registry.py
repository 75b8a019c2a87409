"""Every experiment behind the figures, by name.

A name is `[data/]method[.variant]...`, such as `me-d2n.1shot` or `cars/dapn`. Without data it is on
the icons with the `tutorial` preset. With data it uses `laptop`, and mini-ImageNet as the source.
The data can also be a task of `constructed.py`, which has its own changes to `tutorial`.
"""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from cdfsl_core.data.benchmarks.registry import BENCHMARKS
from cdfsl_core.data.splits import ICONS, Splits, load_splits
from cdfsl_core.errors import make_unknown_name_error
from cdfsl_core.experiments import imagenet
from cdfsl_core.experiments.constructed import (
    CONSTRUCTED_EXPERIMENTS,
    CONSTRUCTED_TASKS,
    CONSTRUCTED_VARIANTS,
)
from cdfsl_core.experiments.inference import INFERENCE_VARIANTS
from cdfsl_core.experiments.searches import get_searched_settings
from cdfsl_core.methods import METHODS, get_method
from cdfsl_core.methods.registry import register_method
from cdfsl_core.presets import preset
from cdfsl_core.settings import Settings

Changes = dict[str, Any]

# DAPN with L_ds at the paper's strength. With a reversal of 1, both losses are the paper's.
REVERSALS = {f"dapn.reversal{strength}": strength for strength in (0, 1, 5, 30)}
FIGURE_5 = {"DC": "fsl-dc", "DC + weak DS": "dapn", "DC + full DS": "dapn.reversal1"}
AUXILIARY_IMAGES = {".aux1": 1, ".aux3": 3, "": 5}
ONE_SHOT_SUFFIXES = {"me-d2n": ".1shot", "dapn": ".test-1shot"}
SEEDS = ("", ".seed1", ".seed2")
# Each protocol in training with each at test
PROTOCOL_PAIRS = ("", ".test-grouped", ".grouped", ".grouped.test-blind")

VARIANTS: dict[str, Changes] = {  # of training
    **{f"seed{seed}": {"seed": seed} for seed in (1, 2)},
    "1shot": {"shots": 1},
    "grouped": {"protocol": "published"},
    **{f"aux{count}": {"auxiliary.images": count} for count in (1, 3)},
    **{f"gates{count}": {"student.gated_blocks": count} for count in (1, 3, 4)},
    **{
        f"reversal{strength}": {"dapn.separation": 1, "dapn.reversal": strength}
        for strength in REVERSALS.values()
    },
    "high-lr": {"protonet.lr": 4.5e-3, "prototypes.lr": 6e-3},  # three times `tutorial`'s
    "no-arw": {"dapn.reweighting": False},
    "daa": {
        "dapn.prototypes": False,
        "dapn.reweighting": False,
        "augmentation.vary_classes": False,  # its classifier needs unaugmented classes
    },
    "no-turns": {"ours.turns": False},
    "no-restyling": {"ours.paint": 0, "ours.outline": 0},
    **{f"{size}px": {"images.size": size} for size in (32, 96)},
    "short": {"pretrain.steps": 600, "joint.steps": 150},  # a quarter of the preset's
    "large": {  # ME-D2N's network and episodes, at half its image size and with fewer steps
        "images.size": 112,
        "backbone.width": 64,
        "backbone.small_stem": False,
        "head.width": 96,
        "queries": 16,
        "pretrain.batch": 256,
        "pretrain.steps": 9000,
        "st_net.steps": 3000,
        "tt_net.steps": 3000,
        "m_base.steps": 16_000,  # as many episodes as the student
        "student.steps": 8000,
        "ours.steps": 8000,
    },
    "paper": {},  # it selects the `paper` preset
    "no-daa": {"dapn.confusion": False, "dapn.discrimination": False},
    "untrained": {"ours.steps": 0},
    **CONSTRUCTED_VARIANTS,
}
# A setting that was searched without one of these does not apply with it.
SCALE_VARIANTS = {"32px", "96px", "short", "large", "paper", imagenet.VARIANT}
TEST_VARIANTS: dict[str, Changes] = {  # last in a name: the same weights, on other episodes
    "test-1shot": {"shots": 1},
    "test-grouped": {"protocol": "published"},
    "test-blind": {"protocol": "blind"},
}


def expand_names(*choices: str | tuple[str, ...]) -> list[str]:
    """Returns every concatenation of one item from each choice. A string's items are its words."""
    items = (choice.split() if isinstance(choice, str) else choice for choice in choices)
    return ["".join(parts) for parts in product(*items)]


def get_name_at_shots(shots: int, method: str) -> str:
    """Returns the name of the experiment that tests `method` at 1 or 5 `shots`.

    At 1 shot, ME-D2N's family is retrained. DAPN's keeps the weights of its 5-shot runs.
    """
    return method if shots == 5 else method + ONE_SHOT_SUFFIXES[get_method(method).model.family]


OUR_ABLATIONS = {
    "ours.no-turns": "No rotated classes",
    "ours.no-restyling": "No restyling",
    "ours.one-view": "One view at test",
    "ours.no-block3": "Block 4 alone",
    "ours.no-whitening": "No whitening",
}
COMPARED = {  # the rows of each paper's main table
    "me-d2n": expand_names(
        "matchingnet relationnet st-net fwt lrp ata wave-san "
        "tt-net m-base m-fwt m-lrp m-ata m-wave-san meta-fdmixup me-d2n"
    ),
    "dapn": expand_names(
        "adda cycada afn cdan m-adda relationnet-18 matchingnet-18 ppa sgm protonet metaoptnet "
        "baseline++ cdan+protonet cdan+metaoptnet dapn"
    ),
}
COMPETITORS = [  # they borrow a baseline's schedule, and its learning rate unless one is searched
    method
    for method in (*COMPARED["me-d2n"], *COMPARED["dapn"])
    if method not in ("st-net", "tt-net", "m-base", "me-d2n", "protonet", "dapn")
]
# Their backbones are also tested with our recipe's steps: each paper's own, and a competitor.
RETESTED_METHODS = expand_names("m-ata me-d2n cdan+metaoptnet dapn")
ICON_EXPERIMENTS = [
    *METHODS,
    *expand_names("st-net tt-net m-base me-d2n protonet fsl dapn ours", SEEDS[1:]),
    *(
        get_name_at_shots(1, method)
        for method in (*COMPARED["me-d2n"], *COMPARED["dapn"], "ours", "ours-18")
    ),
    *expand_names("metaoptnet-ridge cdan+metaoptnet-ridge", ".test-1shot"),
    *expand_names("me-d2n.test-1shot dapn.1shot"),  # with the other family's 1-shot procedure
    *expand_names("me-d2n", ".gates1 .gates3 .gates4"),
    *expand_names("dapn", ".daa .no-daa .no-arw"),
    *expand_names("protonet dapn", ".high-lr"),
    *REVERSALS,
    *OUR_ABLATIONS,
    *expand_names("ours.test-plain", SEEDS),
    *expand_names("ours-18.test-plain ours.test-plain.test-1shot ours-18.test-plain.test-1shot"),
    *expand_names(tuple(RETESTED_METHODS), ".test-recipe", ("", ".test-1shot")),
    *expand_names("me-d2n dapn ours", ".aux1 .aux3"),
    *expand_names("me-d2n.1shot", PROTOCOL_PAIRS),
]
CARS_SCALES = {  # (image size, pre-training steps) -> variants
    (32, 600): ".32px.short",
    (64, 600): ".short",
    (96, 600): ".96px.short",
    (32, 2400): ".32px",
    (64, 2400): "",
}
CARS_GRID = expand_names("cars/", "resnet10 joint", tuple(CARS_SCALES.values()))
PHOTOGRAPH_EXPERIMENTS = [
    *expand_names("cars/ cub2010/", "resnet10 st-net tt-net m-base me-d2n ours"),
    *expand_names("tu-berlin/", "resnet10 resnet18 protonet fsl dapn ours ours-18"),
    *expand_names("cars/ cub2010/", "graph-head st-net.test-prototypes"),
    *expand_names("cub2010/me-d2n", ("", ".1shot"), PROTOCOL_PAIRS),
    *expand_names("cars/ours cub2010/ours tu-berlin/ours-18", ".test-plain"),
    *CARS_GRID,
]
IMAGENET_EXPERIMENTS = [
    *expand_names("cars/ cub2010/", "resnet10 joint graph-head m-base me me-d2n ours", ".imagenet"),
    *expand_names("tu-berlin/", "resnet18 fsl dapn ours-18", ".imagenet"),
    *expand_names("cars/ours cub2010/ours tu-berlin/ours-18", ".imagenet.untrained"),
]
GPU_EXPERIMENTS = [  # the papers' networks and episodes
    *expand_names("cars/", "resnet10 st-net tt-net m-base me-d2n ours", ".large"),
    *expand_names("cars/me-d2n.large", PROTOCOL_PAIRS),
    *expand_names("mini-imagenet-pencil/", "fsl dapn", ".paper"),
]
GROUPS = {
    ICONS: ICON_EXPERIMENTS,
    "photographs": PHOTOGRAPH_EXPERIMENTS,
    "imagenet": IMAGENET_EXPERIMENTS,
    "gpu": GPU_EXPERIMENTS,
    "constructed": CONSTRUCTED_EXPERIMENTS,
}
EXPERIMENTS = list(dict.fromkeys(name for group in GROUPS.values() for name in group))
DIAGNOSTIC_RUNS = [  # their records also describe the features, the gates and the paths
    *expand_names("me-d2n", SEEDS),
    *FIGURE_5.values(),
    *REVERSALS,
    *expand_names("cars/ cub2010/", "me-d2n"),
    "tu-berlin/dapn",
]
TSNE_SNAPSHOT_RUNS = {"ME-D2N": "me-d2n.seed1", "DAPN": "dapn.seed1"}  # by title
# The authors' files, in each data set's directory
AUXILIARY_LISTS = {"cars": "labled_base_cars_5.json"}


@dataclass(frozen=True)
class Experiment:
    """What to train, on which data, and how to test it."""

    method: str
    settings: Settings
    test: Changes  # the test episodes' shots and protocol, and any variant for "inference"
    source: str
    target: str
    auxiliary: Path | None  # a list of the auxiliary images

    def load_splits(self) -> Splits:
        """Returns the experiment's data."""
        if self.target in CONSTRUCTED_TASKS:
            return CONSTRUCTED_TASKS[self.target].create_splits(self.settings)
        data = load_splits(self.settings, self.source, self.target, self.auxiliary)
        return imagenet.reduce_source(data) if self.settings.backbone.name else data


def get_method_name(name: str) -> str:
    """Returns the method of the experiment `name`."""
    return name.rpartition("/")[2].partition(".")[0]


def get_experiment(
    name: str,
    preset_name: str | None = None,
    changes: Changes | None = None,
    use_search: bool = True,
) -> Experiment:
    """Returns an experiment.

    Args:
        name: Its name.
        preset_name: A preset to use instead of the one that `name` implies.
        changes: Changes to that preset. The variants in `name` apply after them.
        use_search: Whether to apply the settings that were searched for its data and preset.
    """
    target, _, method_and_variants = name.rpartition("/")
    method, *variants = method_and_variants.split(".")
    task = CONSTRUCTED_TASKS.get(target)
    if task and method in task.methods:
        register_method(task.methods[method], method)
    entry = get_method(method)
    has_photographs = bool(target) and not task
    default_preset = "paper" if "paper" in variants else "laptop" if has_photographs else "tutorial"
    changes = (task.changes if task else {}) | (changes or {})
    settings = preset(preset_name or default_preset, entry.model.family, changes.get("shots", 5))
    if use_search and preset_name in (None, default_preset) and SCALE_VARIANTS.isdisjoint(variants):
        settings = settings.change(get_searched_settings(f"{target or ICONS}/{method}"))
    settings = settings.change(changes)
    test_changes: Changes = {}
    for variant in variants:
        if variant in TEST_VARIANTS:
            test_changes |= TEST_VARIANTS[variant]
        elif variant in INFERENCE_VARIANTS:
            test_changes["inference"] = variant
        elif variant in VARIANTS:
            settings = settings.change(VARIANTS[variant])
        elif variant == imagenet.VARIANT:
            settings = settings.change(imagenet.get_changes(method))
        else:
            choices = [*VARIANTS, *TEST_VARIANTS, *INFERENCE_VARIANTS, imagenet.VARIANT]
            raise make_unknown_name_error("variant", variant, choices)
    auxiliary_list = None
    if target in AUXILIARY_LISTS:
        auxiliary_list = BENCHMARKS[target].directory / AUXILIARY_LISTS[target]
    return Experiment(
        method,
        settings.change(entry.fixed),
        test={"shots": settings.shots, "protocol": settings.protocol} | test_changes,
        source="mini-imagenet" if has_photographs else ICONS,
        target=target or ICONS,
        auxiliary=auxiliary_list,
    )
