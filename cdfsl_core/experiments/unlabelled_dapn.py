"""DAPN for a target without labels, which isolates the effect of the domain losses."""

import torch
from torch import Tensor, nn

from cdfsl_core.data.batches import Batch
from cdfsl_core.data.episodes import MinibatchSampler
from cdfsl_core.data.splits import Splits
from cdfsl_core.losses import episode_loss
from cdfsl_core.methods.base import Losses, MethodContext, Samplers
from cdfsl_core.methods.dapn import DAPN
from cdfsl_core.methods.protonet import ProtoNet


class UnlabelledDAPN(DAPN):
    """DAPN without L_pd. Target images reach only batch normalisation and the discriminators."""

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.loss_names = [name for name in self.loss_names if name != "pd"]
        self.w = nn.Parameter(torch.zeros(len(self.loss_names)))

    def create_samplers(self, data: Splits) -> Samplers:
        """Returns samplers of a source episode, and of a minibatch of as many target images."""
        settings = self.settings
        image_count = settings.prototypes.source_ways * (settings.shots + settings.queries)
        target_sampler = MinibatchSampler(data.auxiliary, image_count, settings.augmentation)
        return ProtoNet.create_samplers(self, data) | {"auxiliary": target_sampler}

    def compute_prototype_losses(self, batch: Batch, features: Tensor) -> Losses:
        """Returns L_ps, from the source's part of `features` (B, D)."""
        episode = batch["source"]
        support, query = episode.split_support_query(features[: len(episode.items)])
        logits = self.compute_training_logits(support, query)
        return {"ps": episode_loss(logits, episode.labels)}
