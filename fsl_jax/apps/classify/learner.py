"""Learns classes from their features: the classifier, the names, calibration and strangers."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fsl_jax.apps.classify.names import NameLogits, weigh_names
from fsl_jax.apps.classify.strangers import Novelty, class_means, with_doubt
from fsl_jax.evaluation.calibration import Calibration, calibrate
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.means import unit_rows
from fsl_jax.evaluation.solver import Solver

_SPREAD_FACTORS = 0.5, 1.5  # The least and the most by which the spread may change a margin.


class Answers(NamedTuple):
    probabilities: np.ndarray  # [Q, ways]
    novelty: np.ndarray  # [Q]


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """All that is learnt from a support.

    Attributes:
        features, labels: the support, [N, D] and [N]. Labels count from 0.
        spread: the distance between unrelated photos, if it is to limit the probabilities.
        doubts_strangers: move a stranger's probabilities towards equal ones.
    """

    solver: Solver
    features: np.ndarray
    labels: np.ndarray
    calibration: Calibration
    names: NameLogits | None = None
    spread: float | None = None
    doubts_strangers: bool = True

    @functools.cached_property
    def novelty(self) -> Novelty:
        return Novelty(self.features, self.labels)

    def __call__(self, features: np.ndarray) -> Answers:
        ways = self.labels.max() + 1
        logits = self.solver.logits(self.features, self.labels, features, ways=ways)
        logits = self.calibration.scale * logits + (
            self.names(unit_rows(features)) if self.names else 0
        )
        distances = self.novelty.distances(features)
        probabilities, novelty = softmax(logits, axis=1), self.novelty.at(distances)
        if self.doubts_strangers:
            relative = distances / self.spread if self.spread else 0
            probabilities = with_doubt(probabilities, novelty, relative)
        return Answers(probabilities, novelty)


def learn(
    encoder: Encoder,
    classifier: str,
    features: np.ndarray,
    labels: np.ndarray,
    name_vectors: np.ndarray | None = None,
    shared: np.ndarray | bool = False,
) -> Learner:
    """Fits the support. `name_vectors` are from `embed_names`, and `shared` is for `calibrate`."""
    solver = Solver(classifier, encoder.needs_support_mean, even_out=True)
    x = unit_rows(features)
    names = None if name_vectors is None else weigh_names(name_vectors, x, labels)
    margins = _margins(encoder, features, labels)
    calibration = calibrate(solver, features, labels, margins, shared, names(x) if names else 0)
    if names:
        names = NameLogits(*(calibration.change * each for each in names))
    return Learner(solver, features, labels, calibration, names, _usual_spread(encoder))


def _usual_spread(encoder: Encoder) -> float | None:
    """That of a single model without text. With a name, a far photo may be rightly sure."""
    model, *others = encoder.models
    return None if others or model.text else model.origin.get("spread")


def _margins(encoder: Encoder, features: np.ndarray, labels: np.ndarray) -> list[float | None]:
    """Each model's margin, raised if the classes lie further apart than is usual for the model."""
    margins = []
    for model, columns in zip(encoder.models, encoder.columns, strict=True):
        margin = model.margin
        if margin and (usual := model.origin.get("spread")):
            means = class_means(unit_rows(features[:, columns]), labels)
            spread = 1 - (means @ means.T)[np.triu_indices(len(means), 1)].mean()
            margin *= float(np.clip(spread / usual, *_SPREAD_FACTORS))
        margins.append(margin)
    return margins
