"""Scores a function from images to features on a split's episodes, embedding each image once."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NotRequired, TypedDict

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from fsl_jax import hosts
from fsl_jax.data.split import Split
from fsl_jax.errors import InputError
from fsl_jax.evaluation.episodes import by_size, classes_of, groups_that_fit, sample_tasks
from fsl_jax.evaluation.features import Embed, episode_features
from fsl_jax.evaluation.protocol import Protocol, episodic
from fsl_jax.evaluation.ready_features import as_features, looking_up
from fsl_jax.evaluation.solver import Features, Solver, Tasks
from fsl_jax.models.batching import embed_in_batches


class Score(TypedDict):
    """A mean accuracy in percent, and half the width of its 95% interval."""

    source: NotRequired[str]  # The data set, in the rows of `Results`.
    classifier: str
    ways: int | None  # Uneven episodes have no fixed ways or shots.
    shots: int | None
    episodes: int | None
    accuracy: float
    ci95: float | None
    balanced: NotRequired[bool]  # Only a transductive classifier's rows have it.
    error: NotRequired[float]  # Only the rows of a model's own classifier have it.


class Outcome(NamedTuple):
    """One classifier's answers in all episodes, with one number of shots."""

    classifier: str
    shots: int  # It is 0 for uneven episodes.
    balanced: bool
    support: np.ndarray  # [episodes, images] rows of the split. Uneven ones are padded with -1.
    query: np.ndarray  # [episodes, queries] likewise.
    predicted: np.ndarray  # [episodes, queries] classes of the split.
    accuracies: np.ndarray  # [episodes] in percent.


def score(
    embed: Callable[[np.ndarray], Any] | ArrayLike,
    split: Split,
    protocol: Protocol | None = None,
    *,
    centre: bool = False,
    **settings: Any,
) -> list[Score]:
    """Scores any function from images to features, with a row for each classifier and shot count.

    Args:
        embed: takes a NumPy batch of uint8 images [N, H, W, 3] to features [N, D]. Or it is
            an array with the features of all the split's images.
        protocol: the episodes and classifiers, in place of `settings`.
        centre: subtract the mean feature of each episode's support.
        settings: `ways` (5), `shots` ((1, 5)), `queries` (15), `episodes` (600), `seed` (0) and
            `classifier`, as for `evaluate`. `support_copies` (0), `support_augment` and `uneven`
            are those of `Protocol`.
    """
    if not callable(embed) and not hasattr(embed, "shape"):
        raise InputError("`embed` must be a function from images to features, or their array.")
    if protocol and settings:
        raise InputError(f"give either a `protocol` or `{next(iter(settings))}`, but not both.")
    protocol = protocol or episodic(**settings)
    protocol.check(split)
    if callable(embed):
        batched = functools.partial(embed_in_batches, functools.partial(_checked_features, embed))
        return score_rows(batched, split, protocol, centre=centre)
    values = as_features(embed, "the features")
    if len(values) != len(split.images) or protocol.support_copies:
        raise InputError(
            f"an array needs a row for each of the {len(split.images):,} images, and allows no "
            "`support_copies`."
        )
    numbered = dataclasses.replace(split, images=np.arange(len(values)))
    return score_rows(looking_up(values), numbered, protocol, centre=centre)


def _checked_features(embed: Callable[[np.ndarray], Any], pixels: Any) -> np.ndarray:
    pixels = np.asarray(pixels)
    returned = embed(pixels if pixels.dtype == np.uint8 else pixels.round().astype(np.uint8))
    features = as_features(returned, "the features that `embed` returns")
    if len(features) != len(pixels):
        raise InputError(f"`embed` returned {len(features)} features for {len(pixels)} images.")
    return features


def score_rows(
    embed: Embed, split: Split, protocol: Protocol, *, centre: bool = False
) -> list[Score]:
    """Does the work of `score`, for a split that `protocol` has checked."""
    return rows_of(outcomes(embed, split, protocol, centre=centre), protocol)


def rows_of(solved: Iterable[Outcome], protocol: Protocol) -> list[Score]:
    rows = []
    for each in solved:
        accuracy, ci95 = mean_and_interval(each.accuracies)
        row = Score(
            classifier=each.classifier,
            ways=None if protocol.uneven else protocol.ways,
            shots=each.shots or None,
            episodes=protocol.episodes,
            accuracy=accuracy,
            ci95=ci95,
        )
        if each.classifier in protocol.transductive:
            row["balanced"] = each.balanced
        rows.append(row)
    return rows


def outcomes(
    embed: Embed, split: Split, protocol: Protocol, *, centre: bool = False
) -> Iterator[Outcome]:
    """Solves the episodes. They are the same for every `embed` and classifier."""
    tasks = sample_tasks(split, protocol)
    predictions: dict[tuple[str, int, bool], list[np.ndarray]] = {
        (name, shots, balanced): []
        for name in protocol.classifiers
        for shots, balanced in tasks
        if balanced or name in protocol.transductive
    }
    for group in groups_that_fit(tasks[0, True]) if protocol.uneven else [slice(None)]:
        part = {key: each.take(group) for key, each in tasks.items()}
        features = episode_features(embed, split, list(part.values()), protocol)
        if not protocol.uneven:  # Even episodes share their images, so send them only once.
            support, query = jax.device_put((features.support, features.query))
            features = features._replace(support=support, query=query)
        for (name, shots, balanced), parts in predictions.items():
            solver, some = Solver(name, centre), part[shots, balanced]
            predict = functools.partial(_predict, solver, features, some, protocol.uneven)
            parts.append(hosts.shared(predict, np.arange(len(some.query))))
        del features, predict  # Free this group's features before the next are made.
    for (name, shots, balanced), parts in predictions.items():
        query, predicted = tasks[shots, balanced].query, np.concatenate(parts)
        accuracies = 100 * (predicted == classes_of(split, query)).mean(axis=1, where=query >= 0)
        yield Outcome(
            name, shots, balanced, tasks[shots, balanced].support, query, predicted, accuracies
        )


def _predict(
    solver: Solver, features: Features, tasks: Tasks, uneven: bool, numbers: np.ndarray
) -> np.ndarray:
    """The class that is predicted for each query of the tasks with these numbers."""
    tasks = tasks.take(numbers)
    predicted = np.full_like(tasks.query, -1)
    for mask, sized in by_size(tasks) if uneven else [(slice(None), tasks)]:
        solved = solver.solve(features, sized, fixed_batch=uneven)
        ways = np.stack([logits.argmax(axis=1) for logits in solved])
        predicted[mask, : ways.shape[1]] = np.take_along_axis(sized.classes, ways, axis=1)
    return predicted


def mean_and_interval(values: np.ndarray) -> tuple[float, float | None]:
    """The mean, and half the width of its Student-t 95% interval (None for a single value)."""
    count, mean = len(values), float(values.mean())
    if count == 1:
        return mean, None
    return mean, float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / math.sqrt(count))
