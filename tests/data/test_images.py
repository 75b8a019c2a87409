"""Decoding images as cameras and instruments save them."""

import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import IMAGE_FORMS
from PIL import ExifTags, Image, ImageCms, ImageOps

from cdfsl_core.data.images import load_image
from cdfsl_core.errors import InputError

GRAY = np.linspace(40, 230, 32 * 32).round().reshape(32, 32)  # reaches neither black nor white
STRETCHED = (GRAY - 40) / 190 * 255


@pytest.fixture
def image():
    """White, with a dark bar at the top left: any rotation, flip or inversion changes it."""
    pixels = np.full((48, 64, 3), 255, np.uint8)
    pixels[:16, :48] = 64
    return Image.fromarray(pixels)


def load_pixels(source):
    return np.asarray(load_image(source), int)


def write_tiff(path, samples, extra_tags=()):
    """Writes (H, W) or (H, W, C) `samples` as an uncompressed TIFF, in types Pillow cannot save."""
    band_count = samples.shape[2] if samples.ndim == 3 else 1
    tags = {
        256: samples.shape[1],
        257: samples.shape[0],
        258: 8 * samples.itemsize,
        262: 2 if band_count == 3 else 1,
        273: 8,
        277: band_count,
        279: samples.nbytes,
        339: {"u": 1, "i": 2, "f": 3}[samples.dtype.kind],
    } | dict(extra_tags)
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
    header = b"II*\0" + struct.pack("<I", 8 + samples.nbytes)
    path.write_bytes(header + samples.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4))
    return path


def write_16_bit_rgb_png(path, samples):
    def make_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4)

    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(make_chunk, chunks)))


@pytest.mark.parametrize("name", IMAGE_FORMS)
def test_an_image_loads_the_same_however_it_was_saved(name, image, tmp_path):
    IMAGE_FORMS[name](image, tmp_path / name)
    expected = np.asarray(load_image(image, 32), int)
    np.testing.assert_allclose(np.asarray(load_image(tmp_path / name, 32)), expected, atol=4)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "CMYK", "YCbCr"])
def test_an_opaque_8_bit_image_keeps_its_pixels(mode, tmp_path):
    dark_noise = np.random.default_rng(0).integers(3, 40, (9, 7, 3), np.uint8)
    Image.fromarray(dark_noise).convert(mode).save(tmp_path / "a.tif")
    with Image.open(tmp_path / "a.tif") as saved:
        assert load_image(tmp_path / "a.tif").tobytes() == saved.convert("RGB").tobytes()


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [
        *((0, 2**bits - 1, "u2") for bits in (8, 10, 12, 14, 16)),
        (0, 255, "i4"),
        (0, 1, "f4"),
        (0, 255, "f4"),
        (0, 65535, "f4"),
        (-1, 1, "f4"),
        (-128, 127, "i1"),
        (-32768, 32767, "i2"),
    ],
)
def test_a_nominal_range_decodes_to_the_8_bit_original(black, white, dtype, tmp_path):
    samples = black + GRAY * (white - black) / 255
    path = write_tiff(tmp_path / "a.tif", samples.astype(dtype))
    np.testing.assert_array_equal(load_pixels(path)[..., 0], GRAY)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-1000, 3000, "i2"),  # Hounsfield units
        (29_000, 31_000, "u2"),  # centikelvin
        (0, 4_000_000_000, "u4"),
        (1e-9, 5e-9, "f4"),
        (-0.02, 0.9, "f4"),
        (0, 1.1, "f4"),
        (-900, -300, "f4"),
    ],
)
def test_any_other_range_keeps_its_contrast(low, high, dtype, tmp_path):
    samples = low + STRETCHED / 255 * (high - low)
    pixels = load_pixels(write_tiff(tmp_path / "a.tif", samples.astype(dtype)))[..., 0]
    np.testing.assert_allclose(pixels, STRETCHED, atol=1)


def test_a_dark_image_that_was_widened_to_16_bits_stays_dark():
    dark = GRAY // 8
    assert (load_pixels(Image.fromarray((dark * 257).astype("u2")))[..., 0] == dark).all()


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (0.2, 51), (1e9, 255), (np.nan, 0)])
def test_a_constant_float_image_decodes(value, expected):
    assert (load_pixels(Image.new("F", (4, 4), value)) == expected).all()


@pytest.mark.parametrize("invalid", [np.nan, -np.inf, -9999])
def test_missing_samples_are_black_and_do_not_set_the_range(invalid, tmp_path):
    samples = (GRAY / 255).astype("f4")
    samples[0] = invalid
    Image.fromarray(samples).save(tmp_path / "a.tif", tiffinfo={42113: "-9999"})
    pixels = load_pixels(tmp_path / "a.tif")[..., 0]
    assert (pixels[0] == 0).all() and (pixels[1:] == GRAY[1:]).all()


def test_a_hot_pixel_does_not_darken_the_image():
    expected = np.tile(GRAY, (4, 4))
    samples = (expected * 4095 / 255).astype("u2")
    samples[0, 0], expected[0, 0] = 65535, 255
    np.testing.assert_array_equal(load_pixels(Image.fromarray(samples))[..., 0], expected)


def test_white_is_zero_is_inverted(tmp_path):
    path = write_tiff(tmp_path / "a.tif", ((255 - GRAY) * 257).astype("u2"), {262: 0})
    np.testing.assert_array_equal(load_pixels(path)[..., 0], GRAY)


def test_fits_integers_are_signed(tmp_path):
    cards = {"SIMPLE": "T", "BITPIX": 16, "NAXIS": 2, "NAXIS1": 32, "NAXIS2": 32, "BZERO": 32768}
    header = "".join(f"{key:8}= {value}".ljust(80) for key, value in cards.items()) + "END"
    samples = (GRAY[::-1] * 257 - 32768).astype(">i2")  # FITS stores the bottom row first
    (tmp_path / "a.fits").write_bytes(header.ljust(2880).encode() + samples.tobytes())
    np.testing.assert_array_equal(load_pixels(tmp_path / "a.fits")[..., 0], GRAY)


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize(
    ("name", "write"), [("a.tif", write_tiff), ("a.png", write_16_bit_rgb_png)]
)
def test_16_bit_color_keeps_its_low_bits(white, name, write, tmp_path):
    expected = np.stack([GRAY, GRAY.T, GRAY // 2], axis=-1)
    write(tmp_path / name, (expected * white / 255).astype("u2"))
    with Image.open(tmp_path / name) as opened:
        for source in (tmp_path / name, opened, opened):
            np.testing.assert_array_equal(load_pixels(source), expected)


@pytest.mark.parametrize("planar_configuration", [1, 2])
def test_a_multi_band_image_is_named(planar_configuration, tmp_path):
    tags = {284: planar_configuration, 338: 0}  # one extra band, which is not alpha
    path = write_tiff(tmp_path / "bands.tif", np.ones((4, 4, 2), "u2"), tags)
    with pytest.raises(InputError, match=r"Cannot read the image .*bands\.tif"):
        load_image(path)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "expected"), [(0, 0), (150, 150), (230, 25), (255, 0)])
def test_a_drawing_on_transparency_stays_visible(ink, expected, mode, tmp_path):
    drawing = Image.new("RGBA", (600, 400))
    drawing.paste((ink, ink, ink, 255), (100, 100, 500, 102))
    drawing.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / "a.png")
    pixels = load_pixels(tmp_path / "a.png")
    assert (pixels[100, 100] == expected).all() and (pixels[0, 0] == 255).all()


def test_a_light_object_on_transparency_keeps_its_colors_on_black():
    cutout = Image.new("RGBA", (64, 64))
    cutout.paste("white", (8, 8, 56, 56))
    cutout.paste("red", (30, 30, 34, 34))
    diagonal = load_pixels(cutout)[[0, 8, 30], [0, 8, 30]]
    assert diagonal.tolist() == [[0, 0, 0], [255, 255, 255], [255, 0, 0]]


def test_white_content_with_dark_lines_stays_on_white():
    outlined = Image.new("RGBA", (64, 64))
    outlined.paste("black", (8, 8, 56, 56))
    outlined.paste("white", (9, 9, 55, 55))
    page = Image.new("RGBA", (64, 64), "white")
    page.paste("black", (20, 20, 40, 24))
    page.paste((0, 0, 0, 0), (0, 0, 3, 3))
    assert load_image(outlined).getpixel((0, 0)) == load_image(page).getpixel((0, 0)) == (255,) * 3


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_an_icc_profile_is_applied_once(mode, tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    stored = Image.new("RGB", (4, 4), (200, 90, 30)).convert(mode, palette=Image.Palette.ADAPTIVE)
    for profile, expected in [(swapped, (30, 90, 200)), (srgb[:99], (200, 90, 30))]:
        stored.save(tmp_path / "a.png", icc_profile=profile)
        decoded = load_image(tmp_path / "a.png")
        np.testing.assert_allclose(decoded.getpixel((0, 0)), expected, atol=1)
        assert load_image(decoded).tobytes() == decoded.tobytes()


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_applied_once(orientation, extension, image, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path := tmp_path / f"a.{extension}", exif=exif)
    with Image.open(path) as saved:
        expected = ImageOps.exif_transpose(saved)
    assert load_image(path) == load_image(load_image(path)) == load_image(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("field_type", range(1, 14))
def test_malformed_exif_does_not_prevent_decoding(field_type, image, tmp_path):
    orientation = struct.pack("<HHII", 274, 3, 1, 6)
    resolution = struct.pack("<HHI4s", 282, field_type, 3, b"72")
    exif = b"II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution + bytes(4)
    for extension in ("jpg", "png"):
        path = tmp_path / f"a.{extension}"
        for content, expected_size in [(exif, (48, 64)), (exif[:12], (64, 48)), (b"?", (64, 48))]:
            image.save(path, exif=b"Exif\0\0" + content)
            assert load_image(path).size == expected_size


def test_threads_can_share_an_unloaded_pil_image(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(600, 600, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as shared, ThreadPoolExecutor(8) as pool:
        for pixels in pool.map(load_pixels, [shared] * 8):
            np.testing.assert_array_equal(pixels, noise)
