"""Scaling 16-bit, 32-bit, signed and floating-point samples to 8 bits."""

import re

import numpy as np
from PIL import ExifTags, Image, ImageFile

# (black, white) in common use, narrowest first. Files seldom record which one applies.
NOMINAL_RANGES = [
    (0, 1),
    (-1, 1),
    (0, 2**8 - 1),
    (-(2**7), 2**7 - 1),
    (0, 2**10 - 1),
    (0, 2**12 - 1),
    (0, 2**14 - 1),
    (0, 2**16 - 1),
    (-(2**15), 2**15 - 1),
]
MIN_RANGE_COVERAGE = 1 / 8  # samples that span less of a nominal range are stretched instead
OUTLIER_FRACTION = 1e-4  # at each end, so that hot and dead pixels do not set the range
GDAL_NODATA_TAG = 42113
RGB_16_BIT_RAW_MODE = re.compile(r"RGB[AX]?;16[BLN]")  # B, L, N: big-endian, little-endian, native


def reduce_bit_depth(image: Image.Image) -> Image.Image:
    """A copy of `image` with 8-bit samples. Unsigned samples of 8 bits or fewer are unchanged."""
    tags = getattr(image, "tag_v2", {})  # only TIFF files have them
    is_signed = tags.get(ExifTags.Base.SampleFormat) == (2,)
    if is_unloaded_16_bit_color(image):
        pixels = np.array(image)  # (H, W, 3 or 4): the high bytes
        samples = 256.0 * pixels[..., :3] + read_low_bytes(image)[..., :3]
        pixels[..., :3] = scale_to_uint8(samples)
    elif image.mode.startswith(("I", "F")) or is_signed:
        pixels = scale_to_uint8(read_gray_samples(image))  # (H, W)
        if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # "white is zero"
            pixels = 255 - pixels
    else:
        return image.copy()
    reduced = Image.fromarray(pixels)
    reduced.info["icc_profile"] = image.info.get("icc_profile")
    return reduced


def read_gray_samples(image: Image.Image) -> np.ndarray:
    """The samples of a single-band image as (H, W) float64, with NaN where it has no data."""
    tags = getattr(image, "tag_v2", {})
    samples = np.asarray(image)
    # Pillow reads these three sample types with the wrong signedness.
    if image.mode == "L":
        samples = samples.astype(np.int8)
    elif image.mode == "I;16" and image.format == "FITS":
        samples = samples.astype(np.int16)
    elif image.mode == "I" and tags and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
        samples = samples.astype(np.uint32)
    is_missing = samples == float(tags.get(GDAL_NODATA_TAG, "nan"))
    return np.where(is_missing, np.nan, samples.astype(np.float64))


def is_unloaded_16_bit_color(image: Image.Image) -> bool:
    """Whether `image` is a 16-bit RGB file whose pixels Pillow has yet to truncate to 8 bits."""
    if not isinstance(image, ImageFile.ImageFile) or not image.filename:
        return False
    return image.tell() == 0 and RGB_16_BIT_RAW_MODE.search(str(image.tile[:1])) is not None


def read_low_bytes(image: Image.Image) -> np.ndarray:
    """The bytes that Pillow drops from a 16-bit RGB file, as (H, W, 3 or 4) uint8.

    They are the high bytes of the same file, decoded in the opposite byte order.
    """

    def swap_byte_order(raw_mode: str) -> str:
        return raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")

    assert isinstance(image, ImageFile.ImageFile)
    with Image.open(image.filename) as file:
        for index, tile in enumerate(file.tile):
            raw_mode, *others = tile.args if isinstance(tile.args, tuple) else [tile.args]
            file.tile[index] = tile._replace(args=(swap_byte_order(str(raw_mode)), *others))
        return np.asarray(file)


def scale_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Maps float `samples` of any shape linearly to uint8. NaN becomes 0."""
    black, white = infer_sample_range(samples[np.isfinite(samples)])
    scaled = 255 * (samples.clip(black, white) - black) / (white - black)
    return np.nan_to_num(scaled).round().astype(np.uint8)


def infer_sample_range(samples: np.ndarray) -> tuple[float, float]:
    """The values that stand for black and white in the finite `samples` (N,).

    A nominal range preserves the image's brightness, so copies at different bit depths decode
    alike. If none fits, the range is that of the samples.
    """
    if np.all((samples >= 0) & (samples < 2**16) & (samples % 257 == 0)):
        return 0, 2**16 - 1  # 8-bit values, widened by repeating the byte
    low, high = np.quantile(samples, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], method="nearest")
    if low == high:  # the outliers are the only content
        low, high = samples.min(), samples.max()
    for black, white in NOMINAL_RANGES:
        if black <= low and high <= white:
            is_covered = low == high or high - low >= MIN_RANGE_COVERAGE * (white - black)
            # Noise just below zero does not make the data signed.
            has_matching_sign = black == 0 or low <= MIN_RANGE_COVERAGE * black
            if is_covered and has_matching_sign:
                return black, white
    return (low, high) if low < high else (min(low, 0), max(high, 0))
