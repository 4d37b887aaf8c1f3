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
from fsl_jax.apps.page import Html, tag
from fsl_jax.apps.report import charts
from fsl_jax.data.datasets import open_data
from fsl_jax.errors import InputError
from fsl_jax.evaluation.encoder import Encoder, support_augment
from fsl_jax.evaluation.features import plain_features
from fsl_jax.evaluation.protocol import Protocol
from fsl_jax.evaluation.scoring import mean_and_interval, outcomes
from fsl_jax.methods.views.preview import make_copies
from fsl_jax.models.model import Model

_SHOTS = 1, 2, 3, 5, 10
_CLASSES, _MISTAKES = 30, 20  # The most that are shown.


class Study:
    """Scores a run's model. It raises `InputError` if the model's data is not there."""

    def __init__(
        self, model: Model, config: dict[str, Any], episodes: int, data_dir: files.PathLike | None
    ):
        settings = config["eval"]
        data, size = model.origin["data"], model.preprocessing.image_size
        choices = {key: data[key] for key in ("split_seed", "class_depth") if key in data}
        store = open_data(data["name"], data_dir, size=size, **choices)
        if store.fingerprint != data["fingerprint"]:
            raise InputError(f"{store.name} is no longer the data that it was trained on.")
        self._config, self._encoder = config, Encoder((model,))
        self._split = store.for_episodes("test")
        if set(self._split.classes) & set(model.classes):
            raise InputError("its test classes are the ones that it was trained on.")
        queries = settings["queries"] or 15
        room = int(self._split.counts.min()) - queries
        self._protocol = Protocol(
            episodes=episodes,
            ways=settings["ways"] or 5,
            shots=tuple(shots for shots in _SHOTS if shots <= max(room, 1)),
            queries=queries,
            seed=0,
            support_copies=model.origin["support"]["copies"],
            support_augment=support_augment(model, size),
        )
        self._protocol.check(self._split)
        self.episodes_key = store.fingerprint, self._split.classes, self._protocol.ways, queries
        self.outcomes = {o.shots: o for o in outcomes(self._encoder, self._split, self._protocol)}

    def by_shots(self) -> tuple[Any, ...]:
        """The shots, the accuracy with each, and its interval."""
        figures = [mean_and_interval(each.accuracies) for each in self.outcomes.values()]
        return list(self.outcomes), *zip(*figures, strict=True)

    def sections(self) -> Iterator[Html]:
        outcome = self.outcomes[max(shots for shots in self.outcomes if shots <= 5)]
        task = f"{self._protocol.ways}-way {outcome.shots}-shot"
        rows, predicted = outcome.query.ravel(), outcome.predicted.ravel()
        yield tag("h3", "Accuracy and confusion by class")
        yield from self._confusion(rows, predicted, task)
        yield tag("h3", "Features")
        yield from self._embedding()
        yield tag("h3", "What it is shown of one image")
        settings = ConfigDict({key: self._config[key] for key in ("views", "augment")})
        copies = make_copies(settings, self._split.images[0])
        yield page.row(
            page.thumbnail(Image.fromarray(x), f"copy {n}") for n, x in enumerate(copies)
        )
        yield tag("h3", "The worst mistakes")
        yield tag("p", f"The queries that were wrong most often in {task} episodes.")
        yield page.row(self._mistakes(rows, predicted))

    def _confusion(self, rows: np.ndarray, predicted: np.ndarray, task: str) -> Iterator[Html]:
        names = self._split.classes
        counts = confusion_matrix(self._split.labels[rows], predicted, labels=range(len(names)))
        met = np.flatnonzero(counts.sum(axis=1))
        shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        shown = met[shares.diagonal()[met].argsort(kind="stable")][:_CLASSES]
        yield tag(
            "p",
            f"A row is a class's queries in {task} episodes, by the answer given, in percent. "
            f"The diagonal is its accuracy. {len(shown)} of {len(names)} classes, hardest first.",
        )

        def cell(true: int, given: int) -> Html:
            share = shares[true, given]
            tint = (
                f"0, 114, 178, {share / 200:.2f}"
                if true == given
                else f"213, 94, 0, {share / 20:.2f}"
            )
            return tag(
                "td", f"{share:.0f}" if share >= 0.5 else "", style=f"background: rgba({tint})"
            )

        head = tag("tr", tag("td"), *(tag("th", names[n]) for n in shown))
        body = (tag("tr", tag("th", names[t]), *(cell(t, g) for g in shown)) for t in shown)
        grid = tag("table", tag("thead", head), tag("tbody", *body), class_="heat")
        yield tag("div", grid, class_="scroll")

    def _embedding(self) -> Iterator[Html]:
        """As IER's Figure 3."""
        rng, labels = np.random.RandomState(0), self._split.labels
        classes = rng.permutation(len(self._split.classes))[:5]
        rows = np.sort(rng.permutation(np.flatnonzero(np.isin(labels, classes)))[:1000])
        features = plain_features(self._encoder, self._split, rows)
        perplexity = min(30, (len(rows) - 1) / 3)
        tsne = TSNE(perplexity=perplexity, metric="cosine", init="random", random_state=0)
        places = tsne.fit_transform(features)
        yield tag("p", f"t-SNE of {len(rows):,} images from {len(classes)} test classes.")
        yield charts.legend([self._split.classes[label] for label in classes])
        series = (charts.Series(n, *places[labels[rows] == c].T) for n, c in enumerate(classes))
        yield charts.points("t-SNE", series)

    def _mistakes(self, rows: np.ndarray, predicted: np.ndarray) -> Iterator[Html]:
        names, labels = self._split.classes, self._split.labels
        wrong = predicted != labels[rows]
        asked, missed = (np.bincount(each, minlength=len(labels)) for each in (rows, rows[wrong]))
        # With one right answer added, so that many misses rank above a single one.
        worst = np.argsort(-missed / (asked + 1), kind="stable")[:_MISTAKES]
        for row in worst[missed[worst] > 0]:
            taken = np.bincount(predicted[wrong & (rows == row)]).argmax()
            lines = (
                names[labels[row]],
                f"taken for {names[taken]}",
                f"{missed[row]} of {asked[row]} wrong",
            )
            yield page.thumbnail(Image.fromarray(self._split.images[row]), *lines)
