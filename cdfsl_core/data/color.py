"""Converting an 8-bit image to opaque sRGB: ICC profiles and transparency."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageFilter, ImageOps

MIN_LIGHT_VALUE = 192  # a pixel with all three channels at or above this barely shows on white
COLOR_TOLERANCE = 8  # channel values this close count as one colour
ANALYSIS_SIZE = 256  # the background is chosen on a thumbnail of at most this width and height


def convert_to_srgb(image: Image.Image) -> Image.Image:
    """`image` in mode "RGB", with its ICC profile applied and its transparency composited."""
    if not image.has_transparency_data:
        return apply_icc_profile(image)
    foreground = apply_icc_profile(image)
    alpha = image.convert("RGBA").getchannel("A")
    background_color = "white"
    if is_hidden_by_white(foreground, alpha):
        if has_single_color(foreground, alpha):  # line art, drawn for a dark theme
            foreground = ImageOps.invert(foreground)
        else:
            background_color = "black"
    foreground.putalpha(alpha)
    background = Image.new("RGBA", image.size, background_color)
    return Image.alpha_composite(background, foreground).convert("RGB")


def apply_icc_profile(image: Image.Image) -> Image.Image:
    """The colours of `image` in sRGB, in mode "RGB". Without a valid profile they count as sRGB."""
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        image = image.convert("LA" if Image.getmodebase(image.mode) == "L" else "RGBA")
    mode = "CMYK" if image.mode == "CMYK" else Image.getmodebase(image.mode).replace("P", "RGB")
    transform = build_srgb_transform(profile, mode) if profile else None
    converted = transform.apply(image.convert(mode)) if transform else image.convert("RGB")
    converted.info = {}  # so that converting the result again changes nothing
    return converted


@lru_cache(maxsize=16)
def build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform from `profile` to sRGB, or None if it is damaged or does not suit `mode`."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, TypeError, ImageCms.PyCMSError:
        return None


def is_hidden_by_white(foreground: Image.Image, mask: Image.Image) -> bool:
    """Whether a white background would hide the outline of `foreground`, whose alpha is `mask`."""
    thumbnail = Image.merge("RGBA", [*foreground.split(), mask])
    thumbnail.thumbnail((ANALYSIS_SIZE, ANALYSIS_SIZE), Image.Resampling.BOX)
    pixels = np.asarray(thumbnail)  # (H, W, 4)
    alpha = pixels[..., 3] / 255
    is_light = pixels[..., :3].min(axis=-1) >= MIN_LIGHT_VALUE
    eroded_alpha = np.asarray(thumbnail.getchannel("A").filter(ImageFilter.MinFilter(3))) / 255
    outline = alpha - eroded_alpha  # positive where a pixel borders a more transparent one
    has_light_outline = outline[is_light].sum() > outline[~is_light].sum()
    # A white page with transparent corners has a light outline too, but its content is the ink.
    transparent_area = (1 - alpha).sum()
    ink_area = alpha[~is_light].sum()
    return has_light_outline and transparent_area > ink_area


def has_single_color(foreground: Image.Image, mask: Image.Image) -> bool:
    """Whether `foreground` has one colour wherever its alpha, `mask`, is at least half its peak."""
    alpha = np.asarray(mask)
    colors = np.asarray(foreground)[alpha >= alpha.max() / 2]  # (N, 3)
    return np.ptp(colors, axis=0).max() <= COLOR_TOLERANCE
