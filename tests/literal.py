"""ME-D2N written straight from its equations, on the weights of the fast model.

One whole forward pass per path, every ordered pair of nodes, one episode at a time.
"""

import torch
import torch.nn.functional as F


def apply_normed_linear(layer, x):
    activations = layer.linear(x)
    rows = F.batch_norm(
        activations.flatten(0, -2), None, None, layer.gamma, layer.beta, training=True
    )
    return rows.view_as(activations)


def compute_adjacency(edges, x):
    activations = (x[:, :, None] - x[:, None, :]).abs()  # (Q, n, n, d)
    for layer in edges.layers:
        activations = F.leaky_relu(apply_normed_linear(layer, activations))
    return (edges.score(activations)[..., 0] - 1e8 * torch.eye(x.shape[1]).to(x)).softmax(-1)


def forward_graph_head(head, support, query):
    """Supports (N, K, D) and queries (N*Q, D) -> logits (N*Q, N)."""
    ways, shots, _ = support.shape
    z = apply_normed_linear(head.project, torch.cat([support.flatten(0, 1), query]))
    labels = torch.cat([torch.eye(ways).repeat_interleave(shots, 0), torch.zeros(ways, ways)]).to(z)
    supports, groups = z[: ways * shots], z[ways * shots :].split(ways)
    x = torch.stack([torch.cat([torch.cat([supports, group]), labels], 1) for group in groups])
    for edges, hidden in zip(head.edges[:2], head.hidden, strict=True):
        update = apply_normed_linear(hidden, torch.cat([x, compute_adjacency(edges, x) @ x], -1))
        x = torch.cat([x, F.leaky_relu(update)], -1)
    logits = head.output(torch.cat([x, compute_adjacency(head.edges[2], x) @ x], -1))
    return logits[:, ways * shots :].flatten(0, 1)


def extract_features(model, images, masks=None, domain=None):
    x = model.backbone.stem(images)
    for number, block in enumerate(model.backbone.blocks, 1):
        x = block(x)
        if masks and number in masks:
            x = x * masks[number][domain][None, :, None, None]
    return x.mean((2, 3))


def compute_student_loss(student, batch):
    """Eq. 1-7."""
    episodes = [batch["source"], batch["auxiliary"]]
    config = student.settings.student
    gate_samples = [student.compute_masks(), student.compute_masks()]
    paths = (
        [(1, gate_samples), (config.lambda4, [None, None])]
        if config.gated_blocks
        else [(1, [None, None])]
    )
    teacher_logits = [
        forward_graph_head(
            teacher.head, *episode.split_support_query(extract_features(teacher, episode.items))
        )
        for teacher, episode in zip(student.teachers, episodes, strict=True)
    ]
    total = 0
    for path_weight, masks in paths:
        for domain, (domain_weight, episode) in enumerate(
            zip((config.lambda1, 1 - config.lambda1), episodes, strict=True)
        ):
            z = extract_features(student, episode.items, masks[domain], domain)
            logits = forward_graph_head(student.head, *episode.split_support_query(z))
            teacher_probabilities, student_probabilities = (
                (teacher_logits[domain] / config.temperature).softmax(1),
                (logits / config.temperature).softmax(1),
            )
            kd = (
                teacher_probabilities * (teacher_probabilities / student_probabilities).log()
            ).sum() / teacher_probabilities.numel()
            fsl = F.cross_entropy(logits, episode.labels)
            cls = F.cross_entropy(
                config.cosine_scale * student.classifiers[domain](z), episode.global_labels
            )
            total = total + path_weight * domain_weight * (
                kd + config.lambda2 * fsl + config.lambda3 * cls
            )
    return total


def measure_accuracy(model, sampler, rng):
    """One test episode, with its features recomputed. Eq. 8 for a student."""
    episode = sampler(rng).map_items(lambda indices: model.load_images(sampler.images, indices))
    paths = [model.compute_masks(), None] if getattr(model, "gates", None) else [None]
    logits = [
        forward_graph_head(
            model.head,
            *episode.split_support_query(extract_features(model, episode.items, masks, 1)),
        )
        for masks in paths
    ]
    return 100 * (torch.stack(logits).mean(0).argmax(1) == episode.labels).double().mean().item()
