"""The weights of the feature groups, fitted so that held-out supports are probable.

The weights turn cosines into logits, so they also calibrate the confidences.

Shapes: H held-out supports, C classes, G groups. Labels run from 0 to C-1.
"""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

SHARED_LOG_STD = 0.4  # of the log-normal prior on a factor that all groups share
LABEL_ERROR_RATE = 0.005  # bounds the influence of a mislabelled support
MIN_CALIBRATION_SAMPLES = 10
MAX_Z_SCORE = 6
ROWS_PER_CHUNK = 128  # keeps temporary tensors in the processor's cache


def compute_negative_log_likelihood(
    scores: Tensor, labels: Tensor, weights: Tensor
) -> tuple[float, Tensor]:
    """Computes the loss of the logits `scores @ weights`, allowing for wrong labels.

    Args:
        scores: Each group's score for each class (H, C, G).
        labels: Class indices (H,).
        weights: (G,).

    Returns:
        The loss, summed over the supports, and its gradient (G,) with respect to `weights`.
    """
    rows = torch.arange(len(labels))
    probabilities = (scores @ weights).softmax(1)  # (H, C)
    if_correct = (1 - LABEL_ERROR_RATE) * probabilities[rows, labels]  # (H,)
    likelihoods = if_correct + LABEL_ERROR_RATE / scores.shape[1]
    expected_scores = torch.einsum("hc,hcg->hg", probabilities, scores)
    gradient = (if_correct / likelihoods) @ (expected_scores - scores[rows, labels])
    return -float(likelihoods.double().log().sum()), gradient


def fit_group_weights(scores: Tensor, labels: Tensor, medians: Tensor, log_stds: Tensor) -> Tensor:
    """Finds the maximum a posteriori weights, under a log-normal prior for each group.

    They are finite even if every held-out support is correct, and equal `medians` if H is 0.

    Args:
        scores: Each group's score for each class (H, C, G).
        labels: Class indices (H,).
        medians: The priors' medians (G,).
        log_stds: The standard deviations (G,) of the weights' logarithms.

    Returns:
        The weights (G,).
    """
    # Maps G + 1 standard normal variables to the logarithms of G factors.
    loadings = torch.cat([log_stds.diag(), torch.full((len(medians), 1), SHARED_LOG_STD)], dim=1)

    def compute_weights(z_scores: np.ndarray) -> Tensor:
        return medians * (loadings @ medians.new_tensor(z_scores)).exp()

    def compute_negative_log_posterior(z_scores: np.ndarray) -> tuple[float, np.ndarray]:
        weights = compute_weights(z_scores)
        loss, gradient = z_scores @ z_scores / 2, z_scores.copy()
        for chunk in zip(scores.split(ROWS_PER_CHUNK), labels.split(ROWS_PER_CHUNK), strict=True):
            chunk_loss, weight_gradient = compute_negative_log_likelihood(*chunk, weights)
            loss += chunk_loss
            gradient += ((weight_gradient * weights) @ loadings).numpy()
        return loss, gradient

    start = np.zeros(len(medians) + 1)
    bounds = [(-MAX_Z_SCORE, MAX_Z_SCORE)] * len(start)
    optimum = minimize(compute_negative_log_posterior, start, jac=True, bounds=bounds, tol=1e-5)
    return compute_weights(optimum.x)


def compute_calibration_error(probabilities: Tensor, labels: Tensor) -> float:
    """Computes the expected calibration error, over ten equal-width bins of confidence.

    Args:
        probabilities: Predicted class probabilities (B, C).
        labels: True class indices (B,).

    Returns:
        The mean absolute difference between confidence and accuracy, from 0 to 1.
    """
    confidences, predictions = probabilities.max(1)
    bins = (10 * confidences).long().clamp(max=9)
    differences = confidences - (predictions == labels).float()
    return float(bins.bincount(differences).abs().sum() / len(labels))
