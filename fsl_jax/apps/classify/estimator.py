"""A scikit-learn classifier of images."""

from collections.abc import Iterable
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fsl_jax import devices, files
from fsl_jax.apps.classify import saving
from fsl_jax.apps.classify.arguments import as_examples, as_images, as_labels, python_value
from fsl_jax.apps.classify.learner import Answers, learn
from fsl_jax.apps.classify.names import embed_names
from fsl_jax.apps.classify.presets import choose_preset
from fsl_jax.apps.classify.reading import Embedder
from fsl_jax.data.reading import say
from fsl_jax.data.split import find_duplicates
from fsl_jax.errors import InputError
from fsl_jax.evaluation.classifiers import CLASSIFIERS
from fsl_jax.evaluation.encoder import Encoder, Models, load_models

_TOO_FEW_CLASSES = "it takes images of two classes or more to learn anything."


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Learns classes from a few images each. Images are paths, Pillow images or uint8 arrays.

    Args:
        model: a model, a workdir, a model folder or an `hf:` name; or a list, for an ensemble.
        preset: in place of a model, "default" or "accurate".
        classifier: a name in docs/models.md.
        centre: subtract the base classes' mean feature, or the support's if a model has none.
        views: average each image's features over so many mirrored and shifted views. By default
            there are two, but one with "accurate".
        names: let a model that reads text use the classes' names.
        reject: `predict` gives None for strangers, and for about this share of the classes' own
            images.
        cache: keep the features of image files, so that none is embedded twice.

    Attributes:
        classes_: the labels, sorted, in the order of `predict_proba`'s columns.
        cv_accuracy_: the cross-validated accuracy in percent, on the `cv_images_` images that are
            not alone in their class. Each class counts the same, and duplicates count once.
        cv_interval_: its 95% interval, or None if it rests on too few images or classes to tell.
    """

    def __init__(
        self,
        model: Models | None = None,
        *,
        preset: str | None = None,
        classifier: str = "lda",
        centre: bool = True,
        views: int | None = None,
        names: bool = True,
        reject: float = 0.0,
        cache: bool = True,
    ):
        self.model, self.preset, self.classifier, self.centre = model, preset, classifier, centre
        self.views, self.names, self.reject, self.cache = views, names, reject, cache

    def fit(self, X: Iterable[Any], y: Iterable[Any]) -> Self:
        images, labels = as_examples(X, y)
        if len(set(labels.tolist())) < 2:
            raise InputError(_TOO_FEW_CLASSES)
        CLASSIFIERS[self.classifier]  # The registry refuses an unknown name.
        check_reject(self.reject)
        devices.keep_compiled()
        models, views = choose_preset(self.model, self.preset)
        views = views if self.views is None else python_value(self.views)
        encoder = Encoder(load_models(models), bool(self.centre), views, photos=True)
        features = (embedder := Embedder(encoder, cache=self.cache)).all(images)
        say(embedder.reader.check_labelled(labels.tolist()))
        return self._learn(encoder, features, labels, embedder.hashes)

    def partial_fit(self, X: Iterable[Any], y: Iterable[Any]) -> Self:
        """Adds images, also of new classes. One that it has learnt already gets its new label."""
        if not hasattr(self, "learner_"):
            return self.fit(X, y)
        images, labels = as_examples(X, y)
        features = (embedder := Embedder(self.encoder_, cache=self.cache)).all(images)
        kept, old = ~np.isin(self.hashes_, embedder.hashes), self.learner_
        return self._learn(
            self.encoder_,
            np.concatenate([old.features[kept], features]),
            as_labels([*self.classes_[old.labels[kept]], *labels]),
            np.concatenate([self.hashes_[kept], embedder.hashes]),
        )

    def predict(self, X: Iterable[Any]) -> np.ndarray:
        return self.labels_of(self._answer(X))

    def predict_proba(self, X: Iterable[Any]) -> np.ndarray:
        """The calibrated probabilities, [N, classes]. A stranger's are nearly equal."""
        return self._answer(X).probabilities

    def novelty(self, X: Iterable[Any]) -> np.ndarray:
        """For each image, the share of the classes' own images that are nearer to a class."""
        return self._answer(X).novelty

    def score(self, X: Iterable[Any], y: Iterable[Any], sample_weight: Any = None) -> float:
        """The share of right answers. An image that is rejected counts as wrong."""
        images, labels = as_examples(X, y)
        return float(np.average(self.predict(images) == labels, weights=sample_weight))

    def labels_of(self, answers: Answers) -> np.ndarray:
        """`predict`, for the answers of `learner_`."""
        check_reject(self.reject)
        labels: Any = self.classes_[answers.probabilities.argmax(axis=1)]
        if self.reject:
            labels = labels.astype(object)
            labels[answers.novelty > 1 - self.reject] = None
        return labels

    def save(self, path: files.PathLike) -> None:
        """Writes a new folder with the support's features, and any models that the Hub lacks."""
        check_is_fitted(self)
        fitted = saving.Fitted(self.encoder_, self.learner_, self.classes_, self.hashes_)
        saving.write(files.any_path(path), fitted, reject=self.reject, cache=self.cache)

    @classmethod
    def load(cls, path: files.PathLike) -> Self:
        """Reads what `save` wrote. It runs no code from the folder."""
        devices.keep_compiled()
        fitted, settings = saving.read(files.any_path(path))
        return cls(**settings)._become(fitted)

    def _learn(
        self, encoder: Encoder, features: np.ndarray, given: np.ndarray, hashes: np.ndarray
    ) -> Self:
        classes, labels = np.unique(given, return_inverse=True)
        if len(classes) < 2:
            raise InputError(_TOO_FEW_CLASSES)
        kept, shared = find_duplicates(hashes, labels)
        # Sort by features, so that the folds and the probabilities do not depend on file names.
        order = kept[np.lexsort((features[kept].sum(axis=1), labels[kept]))]
        names = embed_names(encoder, classes.tolist(), cache=self.cache) if self.names else None
        learner = learn(
            encoder, self.classifier, features[order], labels[order], names, shared[order]
        )
        return self._become(saving.Fitted(encoder, learner, classes, hashes[order]))

    def _become(self, fitted: saving.Fitted) -> Self:
        self.encoder_, self.learner_, self.classes_, self.hashes_ = fitted
        calibration = self.learner_.calibration
        self.cv_accuracy_, self.cv_images_ = calibration.accuracy, calibration.held_out
        self.cv_interval_ = calibration.interval
        return self

    def _answer(self, images: Iterable[Any]) -> Answers:
        check_is_fitted(self)
        features = (embedder := Embedder(self.encoder_, cache=self.cache)).all(as_images(images))
        say(embedder.reader.notes())
        return self.learner_(features)


def check_reject(share: Any) -> None:
    if not isinstance(share, Real) or not 0 <= float(share) < 1:
        raise InputError(
            f"`reject` is the share of your classes' own photos that you accept losing, such as "
            f"0.05. It must be at least 0 and below 1, not {share!r}."
        )
