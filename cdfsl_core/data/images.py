"""Decoding an image file to upright 8-bit sRGB."""

import io
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from pillow_heif import register_heif_opener

from cdfsl_core.data.bit_depth import (
    RGB_16_BIT_RAW_MODE,
    is_unloaded_16_bit_color,
    reduce_bit_depth,
)
from cdfsl_core.data.color import convert_to_srgb
from cdfsl_core.errors import InputError

MAX_PIXELS = 250_000_000  # admits the photographs of a 200-megapixel camera
DECODER_VERSION = 2  # increment when `load_image` changes its pixels, to invalidate cached arrays

register_heif_opener()
Image.init()
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Pillow also identifies vector graphics, video and array containers, but has no decoder for them.
NON_RASTER_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
FORMATS = [name for name in Image.ID if name not in NON_RASTER_FORMATS]
FORMATS.sort(key=lambda name: Image.OPEN[name][1] is None)  # those without a signature go last
EXTENSIONS = {
    extension
    for extension, name in Image.registered_extensions().items()
    if name in FORMATS or name == "MPO"  # the JPEG reader opens MPO files
}
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
JPEG_SIGNATURE = b"\xff\xd8"
JFIF_72_DPI_SEGMENT = struct.pack(">HH5sHBHHH", 0xFFE0, 16, b"JFIF", 0x0101, 1, 72, 72, 0)
# What Pillow's readers raise on malformed pixel data or metadata.
DECODING_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError),
    *(TypeError, LookupError, ArithmeticError, struct.error),
)
# A PIL image reads its file on first use, and the caller may pass one object to several threads.
SHARED_IMAGE_LOCK = threading.Lock()


class ImageBuffer(io.BytesIO):
    """The `content` of an image file in memory, with the image's `name` for messages.

    `load_image` opens such an image anew, so that a list of them never holds decoded pixels.
    """

    def __init__(self, content: bytes, name: str) -> None:
        super().__init__(content)
        self.name = name

    def __repr__(self) -> str:
        return f"of {len(self.getvalue())} bytes"  # completes Pillow's "cannot identify image file"


def load_image(source: str | Path | Image.Image, size: int | None = None) -> Image.Image:
    """Decodes an image to upright, opaque, 8-bit sRGB.

    Args:
        source: A file path, or a PIL image, which is not modified.
        size: If given, the image is resized to `size` x `size`, ignoring its aspect ratio.

    Returns:
        A new image in mode "RGB".

    Raises:
        InputError: The file is missing, damaged, in an unsupported format or too large.
    """
    image = decode_source(source, draft_size=size)
    return image.resize((size, size), Image.Resampling.BICUBIC) if size else image


def load_thumbnail(path: Path, size: int) -> Image.Image:
    """As `load_image`, but shrinks `path` to fit in `size` x `size` and keeps its aspect ratio."""
    image = decode_source(path, draft_size=size // 2)
    image.thumbnail((size, size))
    return image


def decode_source(source: str | Path | Image.Image, draft_size: int | None) -> Image.Image:
    """As `load_image`, without resizing. A JPEG may be reduced to no less than 2 x `draft_size`."""
    if isinstance(source, ImageFile.ImageFile) and is_unloaded_16_bit_color(source):
        source = os.fsdecode(source.filename)  # loading the caller's object would drop its low bits
    buffer = getattr(source, "fp", None)
    with report_decoding_errors(buffer.name if isinstance(buffer, ImageBuffer) else source):
        if isinstance(buffer, ImageBuffer):
            image = decode_bytes(buffer.getvalue(), draft_size)
        elif isinstance(source, Image.Image):
            with SHARED_IMAGE_LOCK:
                image = decode_pixels(source)
        else:
            with open_image(Path(source).expanduser()) as file:
                image = decode_pixels(file, draft_size)
        return convert_to_srgb(image)


@contextmanager
def report_decoding_errors(name: object) -> Iterator[None]:
    """Turns Pillow's errors into an `InputError` about the image `name`."""
    try:
        yield
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise InputError(
            f"The image {name} has more than {MAX_PIXELS:,} pixels. Shrink or remove it."
        ) from None
    except DECODING_ERRORS as error:
        raise InputError(f"Cannot read the image {name} ({error}). Replace or remove it.") from None


def open_image(source: Path | io.BytesIO) -> Image.Image:
    """Opens an image file, given as a path or as a buffer, and reads its header."""
    try:
        return Image.open(source, formats=FORMATS)
    except UnidentifiedImageError as error:
        # Pillow rejects a JPEG file whose EXIF resolution is malformed, unless JFIF gives one.
        file = source.open("rb") if isinstance(source, Path) else io.BytesIO(source.getvalue())
        with file, suppress(UnidentifiedImageError):
            if file.read(len(JPEG_SIGNATURE)) == JPEG_SIGNATURE:
                content = JPEG_SIGNATURE + JFIF_72_DPI_SEGMENT + file.read()
                return Image.open(
                    ImageBuffer(content, getattr(source, "name", "")), formats=["JPEG"]
                )
        raise error


def open_encoded_image(content: bytes, name: str) -> Image.Image:
    """Opens the bytes of an image file. `load_image` decodes the result as it does that file.

    Args:
        content: The encoded image.
        name: What follows "the image" in messages, such as "at index 3".

    Raises:
        InputError: The bytes do not start like an image in a supported format.
    """
    with report_decoding_errors(name):
        return open_image(ImageBuffer(content, name))


def decode_bytes(content: bytes, draft_size: int | None) -> Image.Image:
    """Returns `decode_pixels` at `draft_size` of the image file whose bytes are `content`."""
    with open_image(io.BytesIO(content)) as image:
        if not RGB_16_BIT_RAW_MODE.search(str(getattr(image, "tile", [])[:1])):
            return decode_pixels(image, draft_size)
    with TemporaryDirectory() as directory:  # the low bytes of 16-bit RGB are read by file name
        path = Path(directory, "image")
        path.write_bytes(content)
        with open_image(path) as image:
            return decode_pixels(image, draft_size)


def decode_pixels(image: Image.Image, draft_size: int | None = None) -> Image.Image:
    """An upright 8-bit copy of `image`. A JPEG may be reduced to no less than 2 x `draft_size`."""
    if image.width * image.height > MAX_PIXELS:  # known from the header, before any decoding
        raise Image.DecompressionBombError
    tags = getattr(image, "tag_v2", {})  # only TIFF files have them
    band_count = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    if band_count > 1 and len(image.getbands()) == 1:
        raise ValueError(f"it has {band_count} bands, which are neither grey nor RGB")
    if draft_size:
        image.draft(None, (2 * draft_size, 2 * draft_size))
    decoded = reduce_bit_depth(image)
    transpose = get_exif_transpose(image)
    return decoded if transpose is None else decoded.transpose(transpose)


def get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """The transposition that makes `image` upright, or None if it has no valid orientation tag."""
    # `ImageOps.exif_transpose` re-serialises every tag, and so fails if any of them is malformed.
    with suppress(*DECODING_ERRORS):
        return TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def has_image_header(path: Path) -> bool:
    """Whether the file at `path` starts like an image in one of `FORMATS`."""
    try:
        with open_image(path):
            return True
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        return True
    except DECODING_ERRORS:
        return False
