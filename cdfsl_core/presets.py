"""Presets: one value of `Settings` for each paper's family of methods."""

from dataclasses import replace

from cdfsl_core.errors import make_unknown_name_error
from cdfsl_core.settings import (
    AlignmentConfig,
    AugmentationConfig,
    AuxiliaryConfig,
    BackboneConfig,
    ClassificationConfig,
    HeadConfig,
    ImageConfig,
    JointConfig,
    OursConfig,
    ProtoNetConfig,
    PrototypesConfig,
    ScheduleConfig,
    Settings,
    StudentConfig,
)

PAPER_ME_D2N = Settings()

PAPER_DAPN = Settings(
    queries=15,
    test_queries=30,
    images=ImageConfig(size=84, margin=1),
    augmentation=AugmentationConfig(min_area=0.77, max_aspect=1, jitter=0),  # crops and flips
    pretrain=ClassificationConfig(
        steps=1_875,  # 50 epochs of mini-ImageNet
        batch=1024,
        optimiser="sgd",
        lr=0.01,
        decay="steps",
        weight_decay=1e-4,
        augmentation=AugmentationConfig(min_area=0.8, rotation=20, hue=0.4),
    ),
)

# The tutorial's values were chosen on the icons' validation classes.
ICON_AUGMENTATION = AugmentationConfig(min_area=0.7, shuffle_channels=0.5, grey=0.2)
ICON_EPISODE_AUGMENTATION = AugmentationConfig(min_area=0.7, grey=0.1, vary_classes=True)
ICON_PRETRAINING = ClassificationConfig(
    steps=1000, lr=3e-3, decay="cosine", batch=128, augmentation=ICON_AUGMENTATION
)

TUTORIAL_ME_D2N = Settings(
    queries=6,
    test_queries=8,
    images=ImageConfig(size=32, margin=1),
    backbone=BackboneConfig(width=32, small_stem=True),
    augmentation=ICON_AUGMENTATION,
    pretrain=ICON_PRETRAINING,
    joint=JointConfig(steps=600, lr=3e-3, decay="cosine", augmentation=ICON_AUGMENTATION),
    ours=OursConfig(steps=700, lr=3e-3, augmentation=ICON_AUGMENTATION, paint=0.5, outline=0.2),
    head=HeadConfig(steps=500, lr=3e-3, decay="cosine", width=32),
    st_net=ScheduleConfig(steps=600, lr=1e-4, decay="cosine"),
    tt_net=ScheduleConfig(steps=600, lr=1e-3, decay="cosine"),
    m_base=ScheduleConfig(steps=1600, lr=1.5e-3, decay="cosine"),  # as many episodes as the student
    student=StudentConfig(
        steps=800, lr=1.5e-3, decay="cosine", gate_lr=3e-2, cosine_scale=16, lambda4=1
    ),
)

TUTORIAL_DAPN = replace(
    TUTORIAL_ME_D2N,
    queries=3,
    backbone=BackboneConfig(width=16, small_stem=True),
    augmentation=ICON_EPISODE_AUGMENTATION,
    auxiliary=AuxiliaryConfig(overlap=False),
    protonet=ProtoNetConfig(
        steps=2000, optimiser="adam", lr=1.5e-3, decay="cosine", weight_decay=0, temperature=32
    ),
    prototypes=PrototypesConfig(
        steps=2000,
        optimiser="adam",
        lr=2e-3,
        decay="cosine",
        weight_decay=0,
        temperature=32,
        source_ways=8,
        auxiliary_ways=20,
        auxiliary_shots=3,
        auxiliary_queries=2,
    ),
    dapn=AlignmentConfig(
        identity_start=True,
        separation=0.1,
        discriminator_width=128,
        map_size=256,
        new_layer_lr=0.25,
    ),
)

# The tutorial's recipe on photographs: twice the size, and without channel shuffling or greyscale.
PHOTOGRAPH_AUGMENTATION = AugmentationConfig(min_area=0.35)
PHOTOGRAPH_PRETRAINING = replace(ICON_PRETRAINING, steps=2400, augmentation=PHOTOGRAPH_AUGMENTATION)
OURS_ON_PHOTOGRAPHS = replace(TUTORIAL_ME_D2N.ours, augmentation=PHOTOGRAPH_AUGMENTATION, paint=0)

LAPTOP_ME_D2N = replace(
    TUTORIAL_ME_D2N,
    test_queries=15,
    images=ImageConfig(size=64),
    augmentation=PHOTOGRAPH_AUGMENTATION,
    pretrain=PHOTOGRAPH_PRETRAINING,
    joint=replace(TUTORIAL_ME_D2N.joint, augmentation=PHOTOGRAPH_AUGMENTATION),
    ours=OURS_ON_PHOTOGRAPHS,
    head=replace(TUTORIAL_ME_D2N.head, steps=1000),
    st_net=replace(TUTORIAL_ME_D2N.st_net, steps=400),
    tt_net=replace(TUTORIAL_ME_D2N.tt_net, steps=400),
    m_base=replace(TUTORIAL_ME_D2N.m_base, steps=1400),
    student=replace(TUTORIAL_ME_D2N.student, steps=700),
)

LAPTOP_DAPN = replace(
    TUTORIAL_DAPN,
    test_queries=15,
    images=ImageConfig(size=64),
    augmentation=replace(PHOTOGRAPH_AUGMENTATION, vary_classes=True),
    pretrain=PHOTOGRAPH_PRETRAINING,
    ours=OURS_ON_PHOTOGRAPHS,
    protonet=replace(TUTORIAL_DAPN.protonet, steps=1000),
    # The pencil form of mini-ImageNet has only 16 auxiliary classes.
    prototypes=replace(TUTORIAL_DAPN.prototypes, steps=1000, auxiliary_ways=16),
)

PRESETS = {
    "tutorial": {"me-d2n": TUTORIAL_ME_D2N, "dapn": TUTORIAL_DAPN},
    "laptop": {"me-d2n": LAPTOP_ME_D2N, "dapn": LAPTOP_DAPN},
    "paper": {"me-d2n": PAPER_ME_D2N, "dapn": PAPER_DAPN},
}


def preset(name: str, family: str, shots: int = 5) -> Settings:
    """Returns a preset's settings for the methods of one paper.

    Args:
        name: "tutorial", "laptop" or "paper".
        family: "me-d2n" or "dapn".
        shots: Supports per class. The `paper` preset has values that depend on it.
    """
    if name not in PRESETS:
        raise make_unknown_name_error("preset", name, PRESETS)
    if family not in PRESETS[name]:
        raise make_unknown_name_error("family of methods", family, PRESETS[name])
    settings = PRESETS[name][family].change({"shots": shots})
    if name == "paper" and family == "dapn":
        return settings.change({"auxiliary.images": shots})  # the paper has K images per class
    if name == "paper" and shots == 1:
        return settings.change({"tt_net.steps": 10_000})
    return settings
