"""A closer look at one model on its test classes, for the report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from PIL import Image
from sklearn.manifold import TSNE
from sklearn.metrics import confusion_matrix

from fsl_jax import files
from fsl_jax.apps import page
from fsl_jax.apps.report import charts
from fsl_jax.data.datasets import open_data
from fsl_jax.errors import InputError
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.features import plain_features
from fsl_jax.evaluation.protocol import Protocol, episode_protocol
from fsl_jax.evaluation.scoring import outcomes
from fsl_jax.methods.views.preview import make_copies
from fsl_jax.models.model import Model

_SHOTS = 1, 2, 3, 5, 10
_MOST_CLASSES, _MOST_MISTAKES = 30, 20


class ModelAnalysis:
    """Scores a run's model. Making one raises `InputError` if the model's data is not there."""

    def __init__(
        self, model: Model, config: dict[str, Any], episodes: int, data_dir: files.PathLike | None
    ):
        data, size = model.origin["data"], config["data"]["image_size"]
        seed, depth = data.get("split_seed", 0), data.get("class_depth")
        store = open_data(data["name"], data_dir, size=size, split_seed=seed, class_depth=depth)
        if store.fingerprint != data["fingerprint"]:
            raise InputError(f"{store.name} is no longer the data that it was trained on.")
        self.split = store.for_episodes("test")
        if set(self.split.classes) & set(model.classes):
            raise InputError("its test classes are the ones that it was trained on.")
        self._config, self._encoder = ConfigDict(config), Encoder((model,))
        ways, queries = config["eval"]["ways"] or 5, config["eval"]["queries"] or 15
        most_shots = max(int(self.split.counts.min()) - queries, 1)
        protocol = Protocol(
            episodes=episodes,
            ways=ways,
            shots=tuple(shots for shots in _SHOTS if shots <= most_shots),
            queries=queries,
            seed=config["eval"]["seed"],
            support_copies=model.origin["support"]["copies"],
            support_augment=episode_protocol(self._config).support_augment,
        )
        protocol.check(self.split)
        # Two models with the same key are scored on the same episodes, so they can be paired.
        self.episodes_key = store.fingerprint, self.split.classes, ways, queries, protocol.seed
        scored = list(outcomes(self._encoder, self.split, protocol))
        self.accuracies = {outcome.shots: outcome.accuracies for outcome in scored}
        # The confusion and the mistakes are those of 5 shots, or of as many as the data allows.
        shown = [outcome for outcome in scored if outcome.shots <= 5][-1]
        self.task = f"{ways}-way {shown.shots}-shot"
        self._queries, self._predicted = shown.query.ravel(), shown.predicted.ravel()

    def confusion(self) -> tuple[list[str], np.ndarray]:
        """The names of the hardest classes, and their confusion matrix in percent."""
        names, true = self.split.classes, self.split.labels[self._queries]
        shares = confusion_matrix(true, self._predicted, labels=range(len(names)), normalize="true")
        drawn = np.unique(true)
        hardest = drawn[shares.diagonal()[drawn].argsort(kind="stable")][:_MOST_CLASSES]
        return [names[label] for label in hardest], 100 * shares[np.ix_(hardest, hardest)]

    def tsne(self) -> tuple[list[str], int, str]:
        """Five classes' names, their number of images, and a chart like IER's Figure 3."""
        rng, labels = np.random.RandomState(0), self.split.labels
        classes = rng.permutation(len(self.split.classes))[:5]
        rows = np.sort(rng.permutation(np.flatnonzero(np.isin(labels, classes)))[:1000])
        perplexity = min(30, (len(rows) - 1) / 3)
        tsne = TSNE(perplexity=perplexity, metric="cosine", init="random", random_state=0)
        points = tsne.fit_transform(plain_features(self._encoder, self.split, rows))
        chart = charts.scatter(points[labels[rows] == label] for label in classes)
        return [self.split.classes[label] for label in classes], len(rows), chart

    def copies(self) -> tuple[list[str], str | None]:
        """Thumbnails of the copies that training makes of an image, or why there are none."""
        try:
            copies = make_copies(self._config, self.split.images[0])
        except InputError as error:  # The view set comes from a plugin that is not loaded.
            return [], str(error)
        return [page.thumbnail(Image.fromarray(copy)) for copy in copies], None

    def mistakes(self) -> Iterator[tuple[str, list[str]]]:
        """A thumbnail and a caption for each of the queries that were wrong most often."""
        names, labels, queries = self.split.classes, self.split.labels, self._queries
        wrong = self._predicted != labels[queries]
        draws, misses = (np.bincount(x, minlength=len(labels)) for x in (queries, queries[wrong]))
        # One right answer is added to each, so that many misses rank above a single one.
        worst = np.argsort(-misses / (draws + 1), kind="stable")[:_MOST_MISTAKES]
        for row in worst[misses[worst] > 0]:
            answer = names[np.bincount(self._predicted[wrong & (queries == row)]).argmax()]
            tally = f"{misses[row]} of {draws[row]} wrong"
            thumbnail = page.thumbnail(Image.fromarray(self.split.images[row]))
            yield thumbnail, [names[labels[row]], f"taken for {answer}", tally]
