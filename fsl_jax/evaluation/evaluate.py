"""Scores models on a data set, and records all that is needed to repeat the scores."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, cast

from fsl_jax import devices, files, hosts, outputs
from fsl_jax.data import meta_dataset
from fsl_jax.data.datasets import open_data
from fsl_jax.data.formats import tfds
from fsl_jax.data.split import Split
from fsl_jax.data.store import Store
from fsl_jax.data.user_data import UNDIVIDED, say_classes
from fsl_jax.errors import InputError
from fsl_jax.evaluation.answers import Answers, arrays_of, write_answers
from fsl_jax.evaluation.classifiers import DEFAULT_CLASSIFIER
from fsl_jax.evaluation.encoder import Encoder, Models, base_logits, load_models, support_augment
from fsl_jax.evaluation.overlap import count_seen, overlap_is_known
from fsl_jax.evaluation.protocol import AnyProtocol, Protocol, WholeSplit, episodic
from fsl_jax.evaluation.ready_features import ReadyFeatures, looking_up, read_features
from fsl_jax.evaluation.results import Results, result_key, write_results
from fsl_jax.evaluation.scoring import Score, mean_and_interval, outcomes, rows_of
from fsl_jax.models.model import Model
from fsl_jax.models.origin import IMAGENET, WEB


def evaluate(
    model: Models | None = None,
    data: files.PathLike | Sequence[files.PathLike] | None = None,
    *,
    features: files.PathLike | tuple[Any, Any] | None = None,
    split: str | None = None,
    ways: int | None = None,
    shots: int | Sequence[int] | None = None,
    queries: int | None = None,
    episodes: int = 600,
    seed: int = 0,
    classifier: str | Sequence[str] = DEFAULT_CLASSIFIER,
    centre: bool = False,
    views: int = 1,
    support_copies: int | None = None,
    class_depth: int | None = None,
    skip_short_classes: bool = False,
    output: files.PathLike | None = None,
    answers: files.PathLike | None = None,
    data_dir: files.PathLike | None = None,
) -> Any:
    """Scores a model by the papers' protocol, with support images augmented as its recipe says.

    A model of `cifar100`, which has no unseen classes, gets its error rate there instead.

    Args:
        model: a model, a workdir, a model folder or an `hf:` name; or a list, for an ensemble.
        data: a prepared benchmark, a folder, a CSV file of labels or `tfds:NAME`; by default what
            the model trained on. A list of them gives a list of results.
        features: in place of a model and data, an npz file of `features` [N, D] and `labels` [N],
            or a pair of such arrays.
        split: by default "test", but "all" of an undivided folder whose classes are all new.
        ways, shots, queries: by default 5, (1, 5) and 15. Meta-Dataset draws its own, unless one
            of them is given.
        classifier: one or several of those in docs/models.md.
        centre: subtract the base classes' mean feature, or the support's if a model has none.
        views: average each image over so many views, which replace the support's copies.
        support_copies: the augmented copies that replace each support image; 0 keeps the image.
        class_depth: the levels of folders that name a class: 2 for alphabet/character.
        skip_short_classes: leave out the classes that have too few images for an episode.
        output: a JSON file to write the results to. An earlier one is kept beside it.
        answers: an npz file for every episode, its accuracy, and each query's truth and prediction.

    Returns:
        `protocol`, `data`, `model` and `scores`, as docs/formats.md describes.
    """
    devices.keep_compiled()
    several = isinstance(data, Sequence) and not isinstance(data, str)
    settings: Any = {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes}
    settings |= {"seed": seed, "classifier": classifier}
    if features is not None:
        if any([model, data, split, views != 1, support_copies, class_depth]):
            raise InputError("ready `features` take the place of a model, its data and its views.")
        ready, protocol = read_features(features), episodic(**settings)
        if skip_short_classes:
            ready = ready.with_at_least(protocol.images_per_class)
        protocol.check(ready.split)
        inputs, jobs = [ready.name], [functools.partial(_measure_ready, ready, protocol, centre)]
    elif model is None:
        raise InputError("give a `model` to score, or ready `features`.")
    else:
        encoder, inputs, jobs = Encoder(load_models(model), centre, views), [], []
        for each in cast(Any, data if several else [data]):
            store, part = open_scored(encoder, each, split, class_depth, data_dir)
            scored_by = dataclasses.replace(encoder, photos=store.own)
            chosen = _protocol(scored_by, store, part, support_copies, settings)
            if skip_short_classes and not isinstance(chosen, WholeSplit):
                store = _without_short_classes(store, part, chosen)
            for source in store.scored(part).values():
                chosen.check(source)
            if answers and isinstance(chosen, WholeSplit):
                raise InputError(f"{store.name} has no episodes, so there are no `answers`.")
            say_classes(store, part)
            inputs += [store.name] if store.own else []
            jobs.append(functools.partial(measure, scored_by, store, part, chosen))
    path = None if output is None else files.any_path(output)
    if path:
        outputs.check(path, inputs)
    answers_path = outputs.checked(answers, ".npz", *inputs) if answers else None
    kept: Answers | None = {} if answers else None
    results = [job(kept) for job in jobs]
    returned = results if several else results[0]
    if path:
        hosts.on_lead(lambda: write_results(path, returned))
    if answers_path:
        hosts.on_lead(lambda: write_answers(answers_path, kept or {}))
    return returned


def open_scored(
    encoder: Encoder,
    data: files.PathLike | None,
    split: str | None,
    class_depth: int | None,
    data_dir: files.PathLike | None,
) -> tuple[Store, str]:
    """The data and the name of the split that `evaluate`'s arguments stand for."""
    trained_on = encoder.models[0].origin["data"]  # The first model decides the defaults.
    size = max(each.preprocessing.image_size for each in encoder.models)
    if (data := data or trained_on["name"]) in (IMAGENET, WEB, ""):
        raise InputError("say what to score this model on, with `data`.")
    fetch = str(data).startswith(tfds.PREFIX)  # TFDS data is not prepared beforehand.
    if class_depth is None and str(files.local_path(data).resolve()) == trained_on["name"]:
        class_depth = trained_on.get("class_depth")
    split_seed = trained_on.get("split_seed", 0)
    store = open_data(
        data, data_dir, fetch=fetch, size=size, split_seed=split_seed, class_depth=class_depth
    )
    if not split and (whole := store.splits.get(UNDIVIDED)):
        split = None if count_seen(encoder.models, store, store.name, whole) else UNDIVIDED
    return store, split or "test"


def _protocol(
    encoder: Encoder, store: Store, split: str, copies: int | None, settings: Any
) -> AnyProtocol:
    first, side = encoder.models[0], next(iter(store.scored(split).values())).images.shape[1]
    if copies is None:
        copies = first.origin["support"]["copies"] if encoder.views == 1 else 0
    few_shot = episodic(
        **settings,
        uneven=store.name == meta_dataset.NAME,
        support_copies=copies,
        support_augment=support_augment(first, side),
    )
    protocol = protocol_for(store, first.classes, few_shot)
    if isinstance(protocol, WholeSplit) and (
        encoder != Encoder((first,)) or few_shot.classifiers != (DEFAULT_CLASSIFIER,)
    ):
        raise InputError(
            f"{store.name} has no unseen classes, so only the model's own classifier is scored."
        )
    return protocol


def _without_short_classes(store: Store, split: str, protocol: Protocol) -> Store:
    if store.sources:
        raise InputError(f"the classes of {store.name} cannot be left out. Lower `shots` instead.")
    part, needed = store.for_episodes(split), protocol.images_per_class
    short = tuple(itertools.compress(part.classes, protocol.capacities(part) < needed))
    if len(short) == len(part.classes):
        raise InputError(
            f"no class of {store.name} has the {needed} images that an episode needs. "
            "Add images, or lower `shots` or `queries`."
        )
    return dataclasses.replace(store, left_out=short)


def protocol_for(store: Store, learnt: tuple[str, ...], few_shot: Protocol) -> AnyProtocol:
    """Chooses episodes, unless the store's test classes are its training classes, and `learnt`."""
    classes = {name: split.classes for name, split in store.splits.items()}
    return WholeSplit() if classes.get("test") == classes.get("train") == learnt else few_shot


def measure(
    encoder: Encoder,
    store: Store,
    split: str,
    protocol: AnyProtocol,
    answers: Answers | None = None,
) -> Results:
    """Scores a split that `protocol` has checked. Each source's episodes are added to `answers`."""
    parts, key = store.scored(split), result_key(encoder, store.identity, split, protocol)
    seen = sum(count_seen(encoder.models, store, *each) for each in parts.items())
    overlap_known = all(overlap_is_known(encoder.models, store, source) for source in parts)
    results: Results = {
        "protocol": key.protocol,
        "data": {
            **store.identity,
            "split": split,
            "form": store.form,
            "complete": store.complete,
            "synthetic": store.synthetic,
            "images": sum(len(part.images) for part in parts.values()),
            "classes": sum(len(part.classes) for part in parts.values()),
            "classes_seen_in_training": seen if seen or overlap_known else None,
            "overlap_known": overlap_known,
        },
        "model": key.models[0],
        "scores": [],
    }
    if others := key.models[1:]:
        results["model"]["ensemble_with"] = others
    for source, part in parts.items():
        if isinstance(protocol, WholeSplit):
            rows = [_score_own_classifier(encoder.models[0], part)]
        else:
            solved = list(outcomes(encoder, part, protocol, centre=encoder.needs_support_mean))
            rows = rows_of(solved, protocol)
            if answers is not None:
                answers[source] = arrays_of(solved, part)
        _add_rows(results, source, rows)
    return results


def _measure_ready(
    ready: ReadyFeatures, protocol: Protocol, centre: bool, answers: Answers | None
) -> Results:
    results: Any = {
        "protocol": protocol.describe() | ({"centre": "support"} if centre else {}),
        "data": {
            "name": ready.name,
            "fingerprint": ready.fingerprint,
            "split": UNDIVIDED,
            "form": None,
            "complete": True,
            "synthetic": False,
            "images": len(ready.rows),
            "classes": len(ready.split.classes),
            "classes_seen_in_training": None,
            "overlap_known": False,
        },
        "model": None,
        "scores": [],
    }
    solved = list(outcomes(looking_up(ready.values), ready.split, protocol, centre=centre))
    if answers is not None:
        answers[ready.name] = arrays_of(solved, ready.split, ready.rows)
    _add_rows(results, ready.name, rows_of(solved, protocol))
    return results


def _add_rows(results: Results, source: str, rows: list[Score]) -> None:
    for row in rows:
        table = results.setdefault("transductive", []) if "balanced" in row else results["scores"]
        table.append({"source": source, **row})


def _score_own_classifier(model: Model, split: Split) -> Score:
    """The accuracy and error rate of the model's own classifier, on images of its base classes."""
    right = base_logits(model, split).argmax(axis=1) == split.labels
    accuracy, ci95 = mean_and_interval(100.0 * right)
    return Score(
        classifier="trained",
        ways=len(split.classes),
        shots=None,
        episodes=None,
        accuracy=accuracy,
        ci95=ci95,
        error=100 - accuracy,
    )
