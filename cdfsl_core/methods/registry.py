"""The methods by name: built in, installed as entry points, or registered by the user."""

import importlib
import os
import sys
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any

from cdfsl_core.errors import InputError, make_unknown_name_error
from cdfsl_core.methods.base import Method
from cdfsl_core.methods.competitors.adda import ADDA
from cdfsl_core.methods.competitors.afn import AFN
from cdfsl_core.methods.competitors.ata import ATA, MergedATA
from cdfsl_core.methods.competitors.baseline_plus_plus import BaselinePlusPlus
from cdfsl_core.methods.competitors.cdan import (
    CDAN,
    CDANMetaOptNet,
    CDANMetaOptNetRidge,
    CDANProtoNet,
)
from cdfsl_core.methods.competitors.cycada import CyCADA
from cdfsl_core.methods.competitors.fwt import FWT, MergedFWT
from cdfsl_core.methods.competitors.lrp import LRP, MergedLRP
from cdfsl_core.methods.competitors.m_adda import MADDA, SourceTriplets
from cdfsl_core.methods.competitors.matching_net import MatchingNet10, MatchingNet18
from cdfsl_core.methods.competitors.meta_fdmixup import FDMixupWarmUp, MetaFDMixup
from cdfsl_core.methods.competitors.metaoptnet import MetaOptNet, MetaOptNetRidge
from cdfsl_core.methods.competitors.ppa import PPA
from cdfsl_core.methods.competitors.relation_net import RelationNet10, RelationNet18
from cdfsl_core.methods.competitors.sgm import SGM
from cdfsl_core.methods.competitors.source_classifier import SourceClassifier
from cdfsl_core.methods.competitors.wave_san import MergedWaveSAN, WaveSAN
from cdfsl_core.methods.dapn import DAPN
from cdfsl_core.methods.joint import Joint
from cdfsl_core.methods.me_d2n import MeD2N
from cdfsl_core.methods.ours import Ours, Ours18
from cdfsl_core.methods.pretrain import ResNet10, ResNet18
from cdfsl_core.methods.protonet import FSL, ProtoNet
from cdfsl_core.methods.teachers import HeadWarmUp, MBase, StNet, TtNet

ENTRY_POINT_GROUP = "cdfsl.methods"


@dataclass(frozen=True)
class MethodEntry:
    """One row of the registry."""

    title: str  # as the papers and our figures write it
    model: type[Method]
    fixed: dict[str, Any] = field(default_factory=dict)  # settings that define an ablation


METHODS = {
    "resnet10": MethodEntry("Pre-trained ResNet-10", ResNet10),
    "graph-head": MethodEntry("Warmed-up head", HeadWarmUp),
    "st-net": MethodEntry("St-Net", StNet),
    "tt-net": MethodEntry("Tt-Net", TtNet),
    "m-base": MethodEntry("M-base", MBase),
    "me": MethodEntry("ME", MeD2N, {"student.gated_blocks": 0}),
    "me-d2n": MethodEntry("ME-D2N", MeD2N),
    "joint": MethodEntry("Joint classifier", Joint),
    "resnet18": MethodEntry("Pre-trained ResNet-18", ResNet18),
    "protonet": MethodEntry("ProtoNet", ProtoNet),
    "fsl": MethodEntry("FSL", FSL),
    "fsl-dc": MethodEntry("FSL+DC", DAPN, {"dapn.discrimination": False}),
    "dapn": MethodEntry("DAPN", DAPN),
    "ours": MethodEntry("Our recipe", Ours),
    "ours-18": MethodEntry("Our recipe", Ours18),
    # ME-D2N's competitors
    "matchingnet": MethodEntry("MatchingNet", MatchingNet10),
    "relationnet": MethodEntry("RelationNet", RelationNet10),
    "fwt": MethodEntry("FWT", FWT),
    "lrp": MethodEntry("LRP", LRP),
    "ata": MethodEntry("ATA", ATA),
    "wave-san": MethodEntry("wave-SAN", WaveSAN),
    "m-fwt": MethodEntry("M-FWT", MergedFWT),
    "m-lrp": MethodEntry("M-LRP", MergedLRP),
    "m-ata": MethodEntry("M-ATA", MergedATA),
    "m-wave-san": MethodEntry("M-waveSAN", MergedWaveSAN),
    "fdmixup-head": MethodEntry("Warmed-up FDMixup head", FDMixupWarmUp),
    "meta-fdmixup": MethodEntry("Meta-FDMixup", MetaFDMixup),
    # DAPN's competitors
    "matchingnet-18": MethodEntry("MatchingNet", MatchingNet18),
    "relationnet-18": MethodEntry("RelationNet", RelationNet18),
    "baseline++": MethodEntry("Baseline++", BaselinePlusPlus),
    "metaoptnet": MethodEntry("MetaOptNet", MetaOptNet),
    "metaoptnet-ridge": MethodEntry("MetaOptNet (ridge)", MetaOptNetRidge),
    "sgm": MethodEntry("SGM", SGM),
    "source-classifier": MethodEntry("Source classifier", SourceClassifier),
    "ppa": MethodEntry("PPA", PPA),
    "adda": MethodEntry("ADDA", ADDA),
    "cycada": MethodEntry("CyCADA", CyCADA),
    "source-triplets": MethodEntry("Source triplets", SourceTriplets),
    "m-adda": MethodEntry("M-ADDA", MADDA),
    "afn": MethodEntry("AFN", AFN),
    "cdan": MethodEntry("CDAN", CDAN),
    "cdan+protonet": MethodEntry("CDAN+ProtoNet", CDANProtoNet),
    "cdan+metaoptnet": MethodEntry("CDAN+MetaOptNet", CDANMetaOptNet),
    "cdan+metaoptnet-ridge": MethodEntry("CDAN+MetaOptNet (ridge)", CDANMetaOptNetRidge),
}
EXTERNAL_METHODS: dict[str, MethodEntry] = {}  # filled by `register_method`


def get_method(name: str) -> MethodEntry:
    """Returns the built-in, registered or installed method called `name`.

    A name can come from a run's file, so this never imports a module that `name` mentions.
    """
    if entry := METHODS.get(name) or EXTERNAL_METHODS.get(name):
        return entry
    installed = entry_points(group=ENTRY_POINT_GROUP)
    for entry_point in installed:
        if name in (entry_point.name, entry_point.value):
            return EXTERNAL_METHODS[register_method(entry_point.load(), name)]
    if ":" in name:
        raise InputError(
            f"The method {name} is not part of cdfsl, and opening a run imports no code. If you "
            f"trust that module, add --method {name} (in Python, load_run's `method`)."
        )
    raise make_unknown_name_error("method", name, [*METHODS, *installed.names])


def register_method(method_class: Any, name: str | None = None) -> str:
    """Makes a subclass of `Method` known to this process, and returns its name.

    Args:
        method_class: The class. It replaces an earlier class of the same name.
        name: The name for runs and `prerequisites`. By default, "module:Class".
    """
    if not (isinstance(method_class, type) and issubclass(method_class, Method)):
        raise InputError(f"{name or method_class} is not a subclass of cdfsl_core.methods.Method.")
    if name in METHODS:
        raise InputError(f"'{name}' is a built-in method. Register yours under another name.")
    method_class.get_schedule_key()  # refuses a class without a schedule
    name = name or f"{method_class.__module__}:{method_class.__name__}"
    EXTERNAL_METHODS[name] = MethodEntry(method_class.__name__, method_class)
    return name


def resolve_method(method: str | type[Method]) -> str:
    """Returns the registry's name for a method that the user has named.

    Args:
        method: A name, a class, or "module:Class", which is imported. The module may be a file in
            the working directory.
    """
    if not isinstance(method, str):
        for name, entry in METHODS.items():
            if entry.model is method and not entry.fixed:
                return name
        return register_method(method)
    if ":" not in method:
        get_method(method)  # refuses an unknown name
        return method

    module_name, _, class_name = method.rpartition(":")
    module_name = module_name.removesuffix(".py")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name or method)
    except (ModuleNotFoundError, TypeError) as error:  # TypeError: a relative name
        raise InputError(
            f"Cannot import {method} ({error}). Write MODULE:CLASS, and run the command in the "
            "directory of MODULE.py or add that directory to PYTHONPATH."
        ) from error
    if not hasattr(module, class_name):
        remedy = f"Define it in {module.__file__}."
        raise make_unknown_name_error("class", class_name, vars(module), remedy)
    return register_method(getattr(module, class_name), f"{module_name}:{class_name}")


def resolve_stages(name: str) -> list[str]:
    """Returns the stages of the method `name` in the order of training, with `name` itself last."""
    stages = []
    method_class = get_method(name).model
    for prerequisite in map(resolve_method, method_class.prerequisites):
        family = get_method(prerequisite).model.family
        if family != method_class.family:
            raise InputError(
                f"{name} needs the backbone and preset of its prerequisite {prerequisite}. "
                f'Set family = "{family}" in its class.'
            )
        stages += resolve_stages(prerequisite)
    return list(dict.fromkeys([*stages, name]))
