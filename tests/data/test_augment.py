from dataclasses import replace
from itertools import permutations

import pytest
import torch
from torchvision.transforms.v2 import functional as reference

from cdfsl_core.data import augment
from cdfsl_core.data.augment import MEAN, STD, augment_colors, preprocess_images, random_crop
from cdfsl_core.settings import AugmentationConfig

NO_AUGMENTATION = AugmentationConfig(min_area=1, max_aspect=1, flip=False, jitter=0)


def test_evaluation_images_are_normalized_center_crops():
    pixels = torch.randint(256, (3, 36, 36, 3), dtype=torch.uint8)
    center_crop = reference.center_crop(pixels.permute(0, 3, 1, 2), [32, 32])
    torch.testing.assert_close(
        preprocess_images(pixels, 32), reference.normalize(center_crop / 255, MEAN, STD)
    )
    torch.testing.assert_close(
        preprocess_images(pixels, 36, NO_AUGMENTATION),
        preprocess_images(pixels, 36),
        atol=1e-4,
        rtol=0,
    )


def test_each_image_is_flipped_independently():
    x = torch.rand(1, 3, 8, 8).expand(400, -1, -1, -1)
    output = random_crop(x, 8, replace(NO_AUGMENTATION, flip=True))
    is_unchanged, is_flipped = (
        ((output - candidate).abs().amax((1, 2, 3)) < 1e-5) for candidate in (x, x.flip(-1))
    )
    assert (is_unchanged ^ is_flipped).all() and 160 < is_flipped.sum() < 240


def test_crops_have_the_configured_areas_and_aspect_ratios():
    coordinates = (torch.arange(200) + 0.5) / 200  # each pixel holds its own coordinates
    x = torch.stack(
        [coordinates.expand(200, -1), coordinates[:, None].expand(-1, 200), torch.zeros(200, 200)]
    )
    output = random_crop(x.expand(300, -1, -1, -1), 10, AugmentationConfig(flip=False))
    width = (output[:, 0, 0, -1] - output[:, 0, 0, 0]) / 0.9
    height = (output[:, 1, -1, 0] - output[:, 1, 0, 0]) / 0.9
    area, aspect = width * height, width / height
    assert 0.079 < area.min() < 0.12 and 0.95 < area.max() < 1.001
    assert 0.749 < aspect.min() < 0.78 and 1.28 < aspect.max() < 1.334


@pytest.mark.parametrize("factor", [0.6, 1.4])
def test_jitter_is_torchvision_s(factor, monkeypatch):
    monkeypatch.setattr(
        augment, "sample_uniform", lambda x, low, high: torch.full((len(x),), factor)
    )
    x = torch.rand(4, 3, 8, 8)
    expected = reference.adjust_contrast(reference.adjust_brightness(x, factor), factor)
    expected = reference.adjust_saturation(expected, factor)
    torch.testing.assert_close(augment_colors(x, AugmentationConfig()), expected, atol=1e-3, rtol=0)


def test_a_120_degree_hue_rotation_maps_red_to_green(monkeypatch):
    monkeypatch.setattr(
        augment, "sample_uniform", lambda x, low, high: torch.full((len(x),), 1 / 3)
    )
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
    torch.testing.assert_close(
        augment_colors(red, replace(NO_AUGMENTATION, hue=0.4)).flatten(), torch.tensor([0.0, 1, 0])
    )


def test_channel_shuffling_and_grayscale_have_the_configured_probabilities():
    x = torch.tensor([0.1, 0.5, 0.9]).view(1, 3, 1, 1).expand(3000, -1, -1, -1)
    shuffled = augment_colors(x, replace(NO_AUGMENTATION, shuffle_channels=0.6))
    assert torch.equal(shuffled.sort(1).values, x)
    assert (shuffled != x).any(1).double().mean() == pytest.approx(0.6 * 5 / 6, abs=0.03)
    grayscale = augment_colors(x, replace(NO_AUGMENTATION, grey=0.2))
    assert (grayscale.std(1) < 1e-6).double().mean() == pytest.approx(0.2, abs=0.03)


def test_images_of_a_class_share_a_rotation_and_a_channel_order():
    pixels = torch.arange(12, dtype=torch.uint8).view(1, 2, 2, 3).expand(600, -1, -1, -1)
    augmented = augment.vary_classes(pixels, torch.arange(300).repeat(2), ways=300)
    assert torch.equal(augmented[:300], augmented[300:])
    expected = {
        tuple(pixels[0].rot90(rotation_count)[..., list(order)].flatten().tolist())
        for rotation_count in range(4)
        for order in permutations(range(3))
    }
    assert {tuple(image.flatten().tolist()) for image in augmented} == expected
