"""Defaults that the command line shows without importing torch."""

DINOV2_MODEL = "vit_small_patch14_dinov2.lvd142m"
CLIP_MODEL = "open-clip:laion/CLIP-ViT-B-32-laion2B-s34B-b79K"
DEFAULT_MODELS = (DINOV2_MODEL, CLIP_MODEL)
