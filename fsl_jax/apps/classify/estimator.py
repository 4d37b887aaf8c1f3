"""A scikit-learn classifier of images."""

import io
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fsl_jax import devices, files
from fsl_jax.apps.classify.arguments import as_images, as_labels, python_value
from fsl_jax.apps.classify.reading import embed_all, reader_for
from fsl_jax.data.reading import say
from fsl_jax.data.split import find_duplicates
from fsl_jax.errors import InputError
from fsl_jax.evaluation.calibration import calibrate
from fsl_jax.evaluation.classifiers import CLASSIFIERS
from fsl_jax.evaluation.encoder import Encoder, Models, load_models
from fsl_jax.evaluation.solver import Solver
from fsl_jax.models.export import save_model

FORMAT_VERSION = 1


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Learns classes from a few images each. Images are paths, Pillow images or uint8 arrays.

    Args:
        model: a model, a workdir, a model folder or an `hf:` name; or a list, for an ensemble.
        classifier: a name in docs/models.md.
        centre: subtract the base classes' mean feature, or the support's if a model has none.
        views: average each image's features over so many mirrored and shifted views.

    Attributes:
        classes_: the labels, sorted, in the order of `predict_proba`'s columns.
        cv_accuracy_: the cross-validated accuracy in percent, on the `cv_images_` images that are
            not alone in their class. Each class counts the same, and duplicates count once.
    """

    def __init__(
        self,
        model: Models = "hf:timm/resnet18.a1_in1k",
        *,
        classifier: str = "cosine",
        centre: bool = True,
        views: int = 2,
    ):
        self.model, self.classifier, self.centre, self.views = model, classifier, centre, views

    def fit(self, X: Iterable[Any], y: Iterable[Any]) -> Self:
        images, given = as_images(X), as_labels(y)
        classes, labels = np.unique(given, return_inverse=True)
        if given.shape != (len(images),):
            raise InputError(f"there are {len(images)} images, and labels shaped {given.shape}.")
        if len(classes) < 2:
            raise InputError("it takes images of two classes or more to learn anything.")
        CLASSIFIERS[self.classifier]  # The registry refuses an unknown name.
        devices.keep_compiled()
        centre, views = bool(self.centre), python_value(self.views)
        encoder = Encoder(load_models(self.model), centre, views, photos=True)
        features = embed_all(encoder, reader := reader_for(encoder), images)
        say(reader.check_labelled(given.tolist()))
        digests = np.frombuffer(b"".join(each.digest[:8] for each in reader.seen), "<u8")
        kept, shared = find_duplicates(digests, labels)
        # Sort by features, so that the folds and the probabilities do not depend on file names.
        order = kept[np.lexsort((features[kept].sum(axis=1), labels[kept]))]
        self.encoder_, self.features_, self.labels_ = encoder, features[order], labels[order]
        self.classes_, self.solver_ = classes, Solver(self.classifier, encoder.needs_support_mean)
        margins = [model.margin for model in encoder.models]
        calibration = calibrate(self.solver_, self.features_, self.labels_, margins, shared[order])
        self.scale_, self.cv_accuracy_, self.cv_images_ = calibration
        return self

    def predict(self, X: Iterable[Any]) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_proba(self, X: Iterable[Any]) -> np.ndarray:
        """The calibrated probabilities, [N, classes]."""
        check_is_fitted(self)
        features = embed_all(self.encoder_, reader := reader_for(self.encoder_), as_images(X))
        say(reader.notes())
        return self.probabilities_of(features)

    def probabilities_of(self, features: np.ndarray) -> np.ndarray:
        """`predict_proba`, for images that `encoder_` has embedded."""
        ways = len(self.classes_)
        logits = self.solver_.logits(self.features_, self.labels_, features, ways=ways)
        return softmax(self.scale_ * logits, axis=1)

    def save(self, path: files.PathLike) -> None:
        """Writes a new folder with the models and the support's features, but not its images."""
        check_is_fitted(self)
        if files.names_in(folder := files.any_path(path)):
            raise InputError(f"{folder} is not empty. Choose another folder.")
        if not all(isinstance(name, str | int | float) for name in self.classes_.tolist()):
            raise InputError("only labels that are text or numbers can be saved.")
        for number, model in enumerate(self.encoder_.models):
            save_model(model, folder / "models" / str(number))
        np.savez(arrays := io.BytesIO(), features=self.features_, labels=self.labels_)
        files.write(folder / "support.npz", arrays.getvalue())
        encoder = self.encoder_
        description = {
            "format_version": FORMAT_VERSION,
            "models": len(encoder.models),
            "settings": {
                "classifier": self.solver_.name,
                "centre": encoder.centre,
                "views": encoder.views,
            },
            "classes": self.classes_.tolist(),
            "calibration": [self.scale_, self.cv_accuracy_, self.cv_images_],
        }
        files.write_json(folder / "classifier.json", description)

    @classmethod
    def load(cls, path: files.PathLike) -> Self:
        """Reads what `save` wrote. It runs no code from the folder, and needs no network."""
        if not ((folder := files.any_path(path)) / "classifier.json").exists():
            raise InputError(f"{folder} holds no saved classifier.")
        description = files.read_versioned_json(folder / "classifier.json", FORMAT_VERSION)
        models = [folder / "models" / str(number) for number in range(description["models"])]
        self = cls(models, **description["settings"])
        try:
            with np.load(io.BytesIO((folder / "support.npz").read_bytes())) as arrays:
                self.features_, self.labels_ = arrays["features"], arrays["labels"]
        except Exception as error:  # NumPy passes on whatever the zip reader raises.
            raise InputError(f"{folder / 'support.npz'} is missing or damaged.") from error
        self.encoder_ = Encoder(load_models(models), self.centre, self.views, photos=True)
        self.solver_ = Solver(self.classifier, self.encoder_.needs_support_mean)
        self.classes_ = np.array(description["classes"])
        self.scale_, self.cv_accuracy_, self.cv_images_ = description["calibration"]
        return self
