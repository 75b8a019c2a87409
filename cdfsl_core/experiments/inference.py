"""Variants that test a trained backbone in another way, so that they need no training of their own.

Each one drops the method's own head, and classifies by prototypes.
"""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from cdfsl_core.data.splits import Splits
from cdfsl_core.methods import Method, MethodContext
from cdfsl_core.methods.ours import Ours
from cdfsl_core.models.gate import TARGET
from cdfsl_core.utils.torch_state import fork_generators


class UnitFeatures(Method):
    """The backbone's features at unit length, as a cosine classifier trains them."""

    def extract_features(self, images: Tensor, domain: int = TARGET) -> Tensor:
        return F.normalize(self.backbone(images), dim=-1)


INFERENCE_VARIANTS: dict[str, tuple[type[Method], dict[str, Any]]] = {  # a class, and its settings
    "test-prototypes": (Method, {}),
    "test-plain": (UnitFeatures, {}),
    "test-recipe": (Ours, {}),  # our recipe's eight views, block 3 and whitening
    "one-view": (Ours, {"ours.views": 1}),
    "no-block3": (Ours, {"ours.block3": False}),
    "no-whitening": (Ours, {"ours.whitening": False}),
}


def create_inference_model(trained: Method, data: Splits, variant: str) -> Method:
    """Returns a model that shares the backbone of `trained`, and tests it as `variant` says.

    Whitening is fitted to the auxiliary images of `data`.
    """
    method_class, changes = INFERENCE_VARIANTS[variant]
    class_counts = {"source": len(data.source.classes), "auxiliary": len(data.auxiliary.classes)}
    context = MethodContext(trained.settings.change(changes), trained.backbone, class_counts, data)
    with fork_generators(trained.device):
        model = method_class(context).to(trained.device).eval()
    model.on_train_end()
    return model
