"""Arrays, tensors, bytes and tables as images, and scikit-learn's checks on labels."""

import io
import pickle
import struct
import tracemalloc
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image
from sklearn.model_selection import cross_val_score

from cdfsl_core import FewShotClassifier, list_images
from cdfsl_core.classifier.labelled_images import collect_labelled_images
from cdfsl_core.data.images import load_image
from cdfsl_core.errors import InputError

BATCH = np.random.default_rng(0).integers(0, 256, (6, 10, 12, 3), dtype=np.uint8)
TENSOR = torch.from_numpy(BATCH).permute(0, 3, 1, 2)
GRAY = BATCH[..., 0]


def decode_all(X):
    return np.stack([load_image(image) for image in list_images(X)])


def encode_image(pixels, file_format="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, **options)
    return buffer.getvalue()


BATCHES = {
    "channels last": BATCH,
    "channels first": BATCH.transpose(0, 3, 1, 2),
    "float64": BATCH / 255,
    "float16": (BATCH / 255).astype(np.float16),
    "RGBA": np.concatenate([BATCH, np.full_like(BATCH[..., :1], 255)], axis=-1),
    "tensor": TENSOR,
    "tensor with gradient": (TENSOR / 255).requires_grad_(),
    "list of tensors": list(TENSOR),
    "list of batches": TENSOR.split(4),
    "bytes": [encode_image(pixels) for pixels in BATCH],
    "Series": pd.Series(list(BATCH), index=[9, 9, 3, "a", 0, 1]),
    "DataFrame": pd.DataFrame({"image": map(encode_image, BATCH)}, index=range(6, 0, -1)),
    "mixed": [BATCH[0], TENSOR[1], bytearray(encode_image(BATCH[2])), BATCH[3:]],
}


@pytest.mark.parametrize("name", BATCHES)
def test_every_form_of_a_batch_has_the_same_pixels(name):
    np.testing.assert_array_equal(decode_all(BATCHES[name]), BATCH)


def test_a_single_image_is_a_batch_of_one():
    for X in [BATCH[0], TENSOR[0], encode_image(BATCH[0]), [TENSOR[0].numpy()]]:
        np.testing.assert_array_equal(decode_all(X), BATCH[:1])
    np.testing.assert_allclose(decode_all((TENSOR[0] / 255).bfloat16()), BATCH[:1], atol=1)
    assert list_images(BATCH[:0]) == list_images(np.array([])) == []


def test_gray_arrays_fill_all_channels():
    expected = np.stack([GRAY] * 3, axis=-1)
    for X in [GRAY, GRAY[:, None], GRAY[..., None], torch.from_numpy(GRAY), list(GRAY)]:
        np.testing.assert_array_equal(decode_all(X), expected)
    for X in [GRAY[0], GRAY[:1]]:
        np.testing.assert_array_equal(decode_all(X), expected[:1])


def test_the_label_count_settles_an_ambiguous_shape():
    for X in [GRAY[:3], torch.from_numpy(GRAY[:3])]:
        images = collect_labelled_images(X, [0, 1, 1], "supports").images
        np.testing.assert_array_equal(np.stack(images), GRAY[:3])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (TENSOR / 127.5 - 1, "index 0 has floats from -.* without normalisation"),
        ([BATCH[0], BATCH[1].astype(float)], "index 1 has floats .* such as 255"),
        (np.full((8, 8), np.nan), "NaN"),
        (BATCH.astype(np.uint16), "dtype uint16"),
        (GRAY[:3], r"\(3, 10, 12\) is ambiguous"),
        (np.zeros((64, 64, 13)), "ambiguous"),
        (np.zeros((3, 8, 3)), r"shape \(3, 8, 3\)"),
        (BATCH[..., :2], r"shape \(10, 12, 2\)"),
        (np.zeros(64), r"shape \(64,\)"),
        (BATCH[None], "shape"),
        ([BATCH[0], b"text"], "Cannot read the image at index 1"),
        (pd.Series(["a.png", None]), "index 1 is nan"),
        (pd.DataFrame({"path": ["a.png"], "label": ["a"]}), "Select the one column"),
        (io.BytesIO(b"a\nb"), "BytesIO"),
        (7, r"7 \(int\)"),
    ],
)
def test_invalid_images_are_refused_with_a_remedy(X, message):
    with pytest.raises(InputError, match=message):
        list_images(X)


def encode_12_bit_png():
    """A 16-bit RGB PNG whose samples use 12 bits. Pillow cannot write one."""
    rows = b"".join(b"\0" + row.tobytes() for row in (BATCH[0].astype(int) * 16).astype(">u2"))
    header = struct.pack(">IIBBBBB", 12, 10, 16, 2, 0, 0, 0)
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]:
        content += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return content


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF", "16-bit"])
def test_bytes_decode_as_their_file_does_and_stay_encoded(file_format, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    if file_format == "16-bit":
        content = encode_12_bit_png()
    else:
        content = encode_image(np.tile(BATCH[0], (8, 8, 1)), file_format, exif=exif.tobytes())
    (tmp_path / "image").write_bytes(content)
    (image,) = list_images(content)
    assert load_image(image, 8) == load_image(tmp_path / "image", 8)
    assert image._im is None


def test_truncated_bytes_are_reported_by_index():
    content = encode_image(BATCH[0])
    with pytest.raises(InputError, match="Cannot read the image at index 1"):
        collect_labelled_images([content, content[:100]], [0, 1], "supports")


def test_a_batch_is_not_duplicated():
    batch = np.zeros((200, 64, 64, 3), np.float32)
    tracemalloc.start()
    images = list_images(batch)
    for image in images:
        load_image(image)
    _, peak_size = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_size < batch.nbytes / 8
    assert all(image._im is None for image in images)


def test_listed_arrays_behave_as_pil_images():
    first, second, third = list_images(BATCH[:3])
    assert first.resize((5, 5)) == Image.fromarray(BATCH[0]).resize((5, 5))
    np.testing.assert_array_equal(load_image(pickle.loads(pickle.dumps(second))), BATCH[1])
    third.paste("red", (0, 0, 12, 10))
    assert load_image(third).getcolors() == [(120, (255, 0, 0))]


def test_directories_in_a_list_are_searched(root):
    supports, queries = list_images(root / "support"), list_images(root / "queries")
    assert list_images([root / "queries", supports[0], str(root / "support")]) == [
        *queries,
        supports[0],
        *supports,
    ]


def test_arrays_and_tables_give_the_predictions_of_files(classifier, root):
    files = list_images(root / "support")
    table = pd.DataFrame({"path": map(str, files), "label": [file.parent.name for file in files]})
    table.index = table.index[::-1]
    fitted = FewShotClassifier("icons/dapn").fit(decode_all(files), table["label"])
    np.testing.assert_allclose(
        fitted.predict_proba(table[["path"]]), classifier.predict_proba(files), atol=1e-5
    )
    scores = [
        cross_val_score(fitted, X, table["label"], cv=2, error_score="raise").tolist()
        for X in [table[["path"]], decode_all(files)]
    ]
    assert scores[0] == scores[1]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1.5, 2.0], "Unknown label type: continuous"),
        (pd.Series([0.5, 1, 2], dtype=object), "Unknown label type: continuous"),
        ([b"a", b"b", b"c"], "Unknown label type"),
        (np.eye(3), r"multi-output .*\(3, 3\)"),
        ([["a"], ["a", "b"], ["b"]], "multi-output"),
        ("abc", "scalar"),
        (pd.Series(["a", None, "b"], dtype="string"), r"indices \[1\] have blank"),
        (pd.Series([1, None, 2], dtype="Int64"), r"indices \[1\] have blank"),
    ],
)
def test_invalid_targets_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        collect_labelled_images(BATCH[:3], y, "supports")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "y",
    [
        np.arange(30.0),
        torch.arange(30),
        pd.Series(range(30), dtype=object),
        pd.Series(map(str, range(30)), dtype="category"),
    ],
)
def test_one_image_for_each_of_many_classes_is_valid(y):
    labels = collect_labelled_images(BATCH.reshape(30, 6, 12), y, "supports").labels
    assert labels.tolist() == y.tolist()
