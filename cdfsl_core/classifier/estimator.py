"""Few-shot image classification, as a scikit-learn estimator."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted, column_or_1d

from cdfsl_core.classifier.calibration import MIN_CALIBRATION_SAMPLES, compute_calibration_error
from cdfsl_core.classifier.diagnosis import AccuracyEstimate, diagnose
from cdfsl_core.classifier.embeddings import (
    FeatureExtractor,
    ImageSource,
    embed_images,
    iterate_embeddings,
)
from cdfsl_core.classifier.encoders import Encoder, load_encoder
from cdfsl_core.classifier.familiarity import SupportIndex
from cdfsl_core.classifier.head import ClassifierHead, fit_auxiliary_transforms
from cdfsl_core.classifier.labelled_images import (
    ImageSources,
    LabelledImages,
    collect_labelled_images,
    list_entries,
    list_images,
)
from cdfsl_core.classifier.name_scores import create_prompt
from cdfsl_core.classifier.precision import use_float32
from cdfsl_core.classifier.predictor import Predictions, compute_predictions
from cdfsl_core.classifier.serialization import SavedClassifier
from cdfsl_core.data.class_names import get_class_key
from cdfsl_core.errors import InputError
from cdfsl_core.utils.defaults import DEFAULT_MODELS
lazy from cdfsl_core.classifier.onnx_export import export_onnx

Models = str | Path | Sequence[str | Path]


def encode_labels(labels: np.ndarray) -> torch.Tensor:
    """Returns the index (B,) of each of `labels` (B,) among their sorted unique values."""
    _, indices = np.unique(labels, return_inverse=True)
    return torch.from_numpy(indices)


def load_encoders(model: Models, device: str | None) -> dict[str, Encoder]:
    """Loads `model`, which is one model or several, onto `device`.

    Returns:
        The encoders by fingerprint, in the given order. Two names of one model give one entry.
    """
    encoders: dict[str, Encoder] = {}
    for name in [model] if isinstance(model, str | Path) else model:
        encoder = load_encoder(name, device)
        encoders.setdefault(encoder.fingerprint, encoder)
    if not encoders:
        raise InputError("model is empty. Give at least one backbone.")
    return encoders


class FewShotClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Nearest-prototype classification on weighted groups of frozen features.

    Args:
        model: One or several backbones: a timm model's name, `open-clip:OWNER/NAME`, a run's
            directory, or a shipped run such as "icons/dapn".
        auxiliary: Labelled images of *other* classes from the same domain: a directory of class
            directories or a sheet, a list of those, or a pair (X, y) as for `fit`.
        device: "cuda", "mps" or "cpu". The default is CDFSL_DEVICE, else the best available.
        use_class_names: Whether an image-text model reads the labels, if they are strings.
        reject: Whether `predict` returns None for an image that is unlike every class.
        transductive: Whether the queries of one call inform each other's predictions.

    Attributes:
        classes_: The labels (C,), in the order of `predict_proba`'s columns.
        estimate_: The accuracy on held-out supports. None if no class has two supports.
        calibration_error_: The expected calibration error on held-out supports, from 0 to 1. None
            if they are too few.
        diagnosis_: The result of `cdfsl check` for the supports. It is not saved.
    """

    def __init__(
        self,
        model: Models = DEFAULT_MODELS,
        auxiliary: str | Path | Sequence[Any] | None = None,
        device: str | None = None,
        use_class_names: bool = True,
        reject: bool = False,
        transductive: bool = False,
    ) -> None:
        self.model = model
        self.auxiliary = auxiliary
        self.device = device
        self.use_class_names = use_class_names
        self.reject = reject
        self.transductive = transductive

    def fit(self, X: ImageSources, y: Any = None) -> Self:
        """Fits the classifier on the supports.

        Args:
            X: Images, as for `list_images`. If `y` is None, a directory of class directories or a
                `path,label` sheet, or a list of those to merge.
            y: One label for each image.

        Returns:
            This classifier.

        Raises:
            InputError: If the images or labels are invalid, or a model cannot be loaded.
        """
        return self.fit_examples(collect_labelled_images(X, y, "supports"))

    @use_float32()
    def fit_examples(self, examples: LabelledImages) -> Self:
        """Fits the classifier on supports that are already collected, and returns it."""
        auxiliary = self._collect_auxiliary_images()
        encoders = tuple(load_encoders(self.model, self.device).values())
        if len(encoders) == 1:  # a second view, in place of a second backbone
            encoders = (encoders[0].add_mirror_view(),)
        extractor = FeatureExtractor(encoders)
        classes, labels = np.unique(examples.labels), encode_labels(examples.labels)
        features = embed_images(extractor, examples.images)
        transforms = None
        if auxiliary:
            auxiliary_features = embed_images(extractor, auxiliary.images)
            transforms = fit_auxiliary_transforms(
                extractor.groups, auxiliary_features, encode_labels(auxiliary.labels)
            )
        texts = None
        text_encoders = [encoder.embed_texts for encoder in encoders if encoder.embed_texts]
        if self.use_class_names and text_encoders and isinstance(classes[0], str):
            texts = text_encoders[0]([create_prompt(name) for name in classes])
        head, held_out = ClassifierHead.fit(extractor.groups, features, labels, transforms, texts)

        supports = SupportIndex(head, features, labels)
        self.classes_ = classes
        self.extractor_ = extractor
        self.head_ = head
        self.supports_: SupportIndex | None = supports
        self.support_paths_ = [
            None if isinstance(image, Image.Image) else str(Path(image).expanduser().absolute())
            for image in examples.images
        ]
        self.estimate_ = AccuracyEstimate.create(held_out.is_correct)
        self.calibration_error_ = None
        if len(held_out.labels) >= MIN_CALIBRATION_SAMPLES:
            self.calibration_error_ = compute_calibration_error(
                held_out.probabilities, held_out.labels
            )
        self.diagnosis_ = diagnose(examples, held_out, supports)
        return self

    def predict(self, X: ImageSources) -> np.ndarray:
        """Returns labels (B,) for the images of `X`, in the order of `list_images`.

        With `reject`, the array holds objects, and None for each unfamiliar image.
        """
        check_is_fitted(self)
        labels = self.classes_[:0].astype(object) if self.reject else self.classes_[:0]
        batches = [labels]
        for _, predictions in self.iterate_predictions(list_images(X)):
            labels = self.classes_[predictions.logits.argmax(1).numpy()]
            if self.reject:
                labels = np.where(np.asarray(predictions.is_unfamiliar), np.array(None), labels)
            batches.append(labels)
        return np.concatenate(batches)

    def predict_proba(self, X: ImageSources) -> np.ndarray:
        """Returns probabilities (B, C) for the B images of `X`, given that each is of a class."""
        return self._compute_logits(X).softmax(1).numpy()

    def decision_function(self, X: ImageSources) -> np.ndarray:
        """Returns logits (B, C) for `X`. For two classes, the log-odds (B,) of the second."""
        logits = self._compute_logits(X).numpy()
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def score_samples(self, X: ImageSources) -> np.ndarray:
        """Returns the similarity (B,) of each image of `X` to its most similar class."""
        self.get_supports()
        batches = self.iterate_predictions(list_images(X))
        return np.concatenate([[], *(np.asarray(batch.similarities) for _, batch in batches)])

    @property
    @use_float32()
    def threshold_(self) -> float:
        """The value of `score_samples` below which an image is unfamiliar."""
        return self.get_supports().threshold

    @use_float32()
    def transform(self, X: ImageSources) -> np.ndarray:
        """Returns unit embeddings (B, D) of `X`, with the groups of features weighted as fitted."""
        return self.get_supports().embed(embed_images(self.extractor_, list_images(X))).numpy()

    def score(self, X: ImageSources, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy on `X`, weighted by `sample_weight`, with `y` in any spelling.

        With `reject`, a rejection is correct if the label in `y` is not one of `classes_`.
        """

        def get_key(label: Any) -> Any:
            return get_class_key(str(label)) if isinstance(self.classes_[0], str) else label

        class_indices = {get_key(label): index for index, label in enumerate(self.classes_)}

        def encode(labels: Any) -> list[int]:
            return [-1 if x is None else class_indices.get(get_key(x), -1) for x in labels]

        predictions = self.predict(X)
        return accuracy_score(
            encode(column_or_1d(y)), encode(predictions), sample_weight=sample_weight
        )

    def iterate_predictions(
        self, images: Sequence[ImageSource], on_error: Callable[[InputError], None] | None = None
    ) -> Iterator[tuple[list[ImageSource], Predictions]]:
        """Yields each batch's readable `images` and their predictions.

        With `transductive`, all the images form one batch. `on_error` receives the error of each
        unreadable image, which is otherwise raised.
        """
        check_is_fitted(self)
        supports = self.get_supports() if self.reject or self.transductive else self.supports_
        batches = iterate_embeddings(self.extractor_, images, on_error)
        if not self.transductive:
            for sources, features in batches:
                yield sources, compute_predictions(self.head_, supports, features)
        elif all_batches := list(batches):
            sources = [source for batch_sources, _ in all_batches for source in batch_sources]
            features = torch.cat([batch_features for _, batch_features in all_batches])
            yield sources, compute_predictions(self.head_, supports, features, transductive=True)

    def get_supports(self) -> SupportIndex:
        """Returns the supports' features, or raises `InputError` if the loaded file had none."""
        check_is_fitted(self)
        if self.supports_ is None:
            raise InputError(
                "This classifier was saved by cdfsl 0.4 or earlier, without its supports' "
                "features. Fit it again to use similarities, rejection or transduction."
            )
        return self.supports_

    def save(self, path: str | Path) -> None:
        """Writes everything but the backbones' weights to the file `path`.

        Raises:
            InputError: If `path` exists and is not a saved classifier.
        """
        check_is_fitted(self)
        models = [
            {"name": encoder.name, "fingerprint": encoder.fingerprint, "mirror": encoder.mirror}
            for encoder in self.extractor_.encoders
        ]
        saved = SavedClassifier(
            models,
            self.classes_,
            self.head_,
            self.supports_,
            self.support_paths_,
            self.estimate_,
            self.calibration_error_,
        )
        saved.write(Path(path).expanduser())

    def export(self, path: str | Path) -> None:
        """Writes the inductive classifier, with its backbones, to the ONNX file `path`.

        Raises:
            InputError: If the extra `onnx` is not installed, or `path` is another kind of file.
        """
        check_is_fitted(self)
        path = Path(path).expanduser()
        export_onnx(self.extractor_, self.head_, self.supports_, self.classes_, path)

    @classmethod
    @use_float32()
    def load(cls, path: str | Path, model: Models | None = None, device: str | None = None) -> Self:
        """Returns the fitted classifier that `save` wrote.

        Args:
            path: The saved file.
            model: The current locations of all its backbones, in any order, if any has moved.
            device: As for the constructor.

        Raises:
            InputError: If the file is invalid, or a model is missing or has other weights.
        """
        saved = SavedClassifier.read(Path(path).expanduser())
        saved_names = [entry["name"] for entry in saved.models]
        requirement = f"{path} needs the model {' and the model '.join(saved_names)}."
        try:
            available = load_encoders(model or saved_names, device)
        except InputError as error:
            raise InputError(f"{requirement} {error}") from error
        saved_fingerprints = {entry["fingerprint"] for entry in saved.models}
        for fingerprint, encoder in available.items():
            if fingerprint not in saved_fingerprints:
                raise InputError(
                    f"{path} was fitted with other weights than {encoder.name} has. "
                    "Give the model that it was fitted with (--model), or fit it again."
                )
        if len(available) < len(saved_fingerprints):
            raise InputError(f"{requirement} Give --model for each.")
        encoders = []
        for entry in saved.models:
            encoder = available[entry["fingerprint"]]
            encoders.append(encoder.add_mirror_view() if entry["mirror"] else encoder)

        names = [encoder.name for encoder in encoders]
        classifier = cls(names[0] if len(names) == 1 else tuple(names), device=device)
        classifier.classes_ = saved.classes
        classifier.extractor_ = FeatureExtractor(tuple(encoders))
        classifier.head_ = saved.head
        classifier.supports_ = saved.supports
        classifier.support_paths_ = saved.support_paths
        classifier.estimate_ = saved.estimate
        classifier.calibration_error_ = saved.calibration_error
        return classifier

    def _collect_auxiliary_images(self) -> LabelledImages | None:
        if self.auxiliary is None:
            return None
        entries = list_entries(self.auxiliary)
        is_pair = len(entries) == 2 and not isinstance(entries[1], str | os.PathLike)
        X, y = entries if is_pair else (entries, None)
        return collect_labelled_images(X, y, "auxiliary images")

    def _compute_logits(self, X: ImageSources) -> torch.Tensor:
        batches = [batch.logits.double() for _, batch in self.iterate_predictions(list_images(X))]
        empty = torch.zeros(0, len(self.classes_), dtype=torch.float64, device="cpu")
        return torch.cat([empty, *batches])
