"""Gaussian classes, on which the classifier's head is tested without a backbone."""

import torch

from cdfsl_core.classifier.feature_groups import FeatureGroup
from cdfsl_core.classifier.head import ClassifierHead

D = 64
GROUPS = [FeatureGroup("all", 0, D, matches_text=True)]


def sample_features(means, shots, noise):
    """Features (B, D) and labels. `noise` broadcasts to the shape of `means`."""
    labels = torch.arange(len(means)).repeat_interleave(torch.as_tensor(shots))
    deviations = torch.as_tensor(noise).expand_as(means)[labels]
    return means[labels] + deviations * torch.randn(len(labels), D), labels


def fit_head(features, labels, transforms=None, texts=None):
    return ClassifierHead.fit(GROUPS, features, labels, transforms, texts)[0]


def compute_accuracy(head, features, labels):
    return (head(features).argmax(1) == labels).float().mean()
