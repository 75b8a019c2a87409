"""Image-text models from the open_clip library."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
lazy import open_clip  # a slow import, which runs and timm models do not need

from cdfsl_core.classifier.precision import use_float32
from cdfsl_core.errors import InputError

CLIP_PREFIX = "open-clip:"
INTERMEDIATE_DEPTH = 0.75  # the fraction of the blocks that precede the intermediate features
TEXTS_PER_BATCH = 64


class SkipInitialization(TorchFunctionMode):
    """Skips the random initialisation of weights, which takes longer than loading them."""

    def __torch_function__(
        self, func: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Returns `func(*args, **kwargs)`, or the unchanged tensor if `func` initialises it."""
        kwargs = kwargs or {}
        if func.__name__ in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


def is_not_initialization_warning(record: logging.LogRecord) -> bool:
    """Whether `record` is anything but open_clip's warning that it did not load the weights."""
    return not record.getMessage().startswith("No pretrained weights loaded")


def load_clip_model(name: str) -> tuple[Any, Callable[[list[str]], Tensor]]:
    """Loads the model `name`, which is `open-clip:OWNER/NAME`.

    Returns:
        The model in evaluation mode on the CPU, and its tokenizer.

    Raises:
        InputError: If the download fails, the weights are damaged or the model is unsuitable.
    """
    repository_id = name.removeprefix(CLIP_PREFIX)
    factory_log = logging.getLogger("open_clip.factory")
    factory_log.addFilter(is_not_initialization_warning)
    try:
        weights_path = open_clip.pretrained.download_pretrained_from_hf(repository_id)
        with SkipInitialization():
            model = open_clip.create_model(f"hf-hub:{repository_id}", load_weights=False)
        # `assign` keeps the file memory-mapped, so only the pages that are used get read.
        model.load_state_dict(open_clip.factory.load_state_dict(weights_path), assign=True)
        tokenizer = open_clip.get_tokenizer(f"hf-hub:{repository_id}")
    except Exception as error:  # the hub client, safetensors and open_clip share no base class
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"Cannot load {name} ({reason}). With a network, run `hf download {repository_id} "
            "open_clip_config.json open_clip_model.safetensors --force-download`, here or on "
            "another machine whose Hugging Face cache you then copy. "
            "The model icons/dapn needs no download."
        ) from error
    finally:
        factory_log.removeFilter(is_not_initialization_warning)
    is_transformer = isinstance(model.visual, open_clip.transformer.VisionTransformer)
    if type(model) is not open_clip.CLIP or not is_transformer or model.attn_mask is None:
        raise InputError(f"{name} does not have CLIP's architecture. Choose a CLIP ViT model.")
    return model.float().eval(), tokenizer


class ClipImageEncoder(nn.Module):
    """The image tower `visual` of a CLIP model, with the features of an intermediate block.

    That block still represents colour, texture and small marks, which the output discards.
    """

    def __init__(self, visual: nn.Module) -> None:
        super().__init__()
        self.visual: Any = visual

    def forward(self, images: Tensor) -> Tensor:
        """Maps `images` (B, 3, H, W) to the embedding, class token and patch mean (B, e + 2d)."""
        block_index = round(INTERMEDIATE_DEPTH * self.visual.transformer.layers) - 1
        output = self.visual.forward_intermediates(
            images,
            indices=[block_index],
            normalize_intermediates=True,
            output_fmt="NLC",
            output_extra_tokens=True,
        )
        class_token = output["image_intermediates_prefix"][0][:, 0]  # (B, d)
        patch_mean = output["image_intermediates"][0].mean(1)  # (B, d)
        return torch.cat([output["image_features"], class_token, patch_mean], dim=1)


@torch.no_grad()
@use_float32()
def embed_texts(model: Any, tokenizer: Callable, texts: Sequence[str]) -> Tensor:
    """Returns the unit embeddings (T, e) of `texts`, from the text tower of `model` on the CPU.

    It equals `model.encode_text`, without the padding up to 77 tokens. Attention is causal, so no
    padding affects the end token, whose output is the embedding.
    """
    embeddings = []
    for tokens in tokenizer(list(texts)).split(TEXTS_PER_BATCH):
        end_indices = tokens.argmax(1)  # (T,), since the end token has the highest id
        length = int(end_indices.max()) + 1
        x = model.token_embedding(tokens[:, :length]) + model.positional_embedding[:length]
        x = model.transformer(x, attn_mask=model.attn_mask[:length, :length])  # (T, length, d)
        end_tokens = model.ln_final(x[torch.arange(len(x)), end_indices])  # (T, d)
        embeddings.append(end_tokens @ model.text_projection)
    return F.normalize(torch.cat(embeddings))
