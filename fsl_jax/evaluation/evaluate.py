"""Scores models on a data set, and records all that is needed to repeat the scores."""

import dataclasses
import itertools
from collections.abc import Sequence

from fsl_jax import devices, files, hosts, outputs
from fsl_jax.data import meta_dataset
from fsl_jax.data.datasets import open_data
from fsl_jax.data.formats import tfds
from fsl_jax.data.split import Split
from fsl_jax.data.store import Store
from fsl_jax.data.user_data import UNDIVIDED, say_classes
from fsl_jax.errors import InputError
from fsl_jax.evaluation.classifiers import DEFAULT_CLASSIFIER
from fsl_jax.evaluation.encoder import Encoder, Models, base_logits, load_models, support_augment
from fsl_jax.evaluation.overlap import count_seen, overlap_is_known
from fsl_jax.evaluation.protocol import AnyProtocol, Protocol, WholeSplit, episodic
from fsl_jax.evaluation.results import Results, result_key, write_results
from fsl_jax.evaluation.scoring import Score, mean_and_interval, score_rows
from fsl_jax.models.model import Model
from fsl_jax.models.origin import IMAGENET, WEB


def evaluate(
    model: Models,
    data: files.PathLike | None = None,
    *,
    split: str | None = None,
    ways: int | None = None,
    shots: int | Sequence[int] | None = None,
    queries: int | None = None,
    episodes: int = 600,
    seed: int = 0,
    classifier: str | Sequence[str] = DEFAULT_CLASSIFIER,
    centre: bool = False,
    views: int = 1,
    class_depth: int | None = None,
    skip_short_classes: bool = False,
    output: files.PathLike | None = None,
    data_dir: files.PathLike | None = None,
) -> Results:
    """Scores a model by the papers' protocol, with support images augmented as its recipe says.

    A model of `cifar100`, which has no unseen classes, gets its error rate there instead.

    Args:
        model: a model, a workdir, a model folder or an `hf:` name; or a list, for an ensemble.
        data: a prepared benchmark, a folder, a CSV file of labels or `tfds:NAME`; by default what
            the model trained on.
        split: by default "test", but "all" of an undivided folder whose classes are all new.
        ways, shots, queries: by default 5, (1, 5) and 15. Meta-Dataset draws its own, unless one
            of them is given.
        classifier: one or several of those in docs/models.md.
        centre: subtract the base classes' mean feature, or the support's if a model has none.
        views: average each image over so many views, which replace the support's copies.
        class_depth: the levels of folders that name a class: 2 for alphabet/character.
        skip_short_classes: leave out the classes that have too few images for an episode.
        output: a JSON file to write the results to. An earlier one is kept beside it.

    Returns:
        `protocol`, `data`, `model` and `scores`, as docs/formats.md describes.
    """
    devices.keep_compiled()
    encoder = Encoder(load_models(model), centre, views)
    first = encoder.models[0]  # It decides the default data and the support's augmentation.
    trained_on = first.origin["data"]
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
    encoder = dataclasses.replace(encoder, photos=store.own)
    split = split or _default_split(store, encoder)
    side = next(iter(store.scored(split).values())).images.shape[1]
    few_shot = episodic(
        ways=ways,
        shots=shots,
        queries=queries,
        uneven=data == meta_dataset.NAME,
        episodes=episodes,
        seed=seed,
        support_copies=first.origin["support"]["copies"] if views == 1 else 0,
        support_augment=support_augment(first, side),
        classifier=classifier,
    )
    protocol = protocol_for(store, first.classes, few_shot)
    if isinstance(protocol, WholeSplit) and (
        encoder != Encoder((first,)) or few_shot.classifiers != (DEFAULT_CLASSIFIER,)
    ):
        raise InputError(
            f"{store.name} has no unseen classes, so only the model's own classifier is scored."
        )
    if skip_short_classes and not isinstance(protocol, WholeSplit):
        store = _without_short_classes(store, split, protocol)
    for part in store.scored(split).values():
        protocol.check(part)
    path = None if output is None else files.any_path(output)
    if path:
        outputs.check(path, [store.name] if store.own else [])
    say_classes(store, split)
    results = measure(encoder, store, split, protocol)
    if path:
        hosts.on_lead(lambda: write_results(path, results))
    return results


def _default_split(store: Store, encoder: Encoder) -> str:
    whole = store.splits.get(UNDIVIDED)
    new = whole and not count_seen(encoder.models, store, store.name, whole)
    return UNDIVIDED if new else "test"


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


def measure(encoder: Encoder, store: Store, split: str, protocol: AnyProtocol) -> Results:
    """Scores a split that `protocol` has checked."""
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
            rows = score_rows(encoder, part, protocol, centre=encoder.needs_support_mean)
        for row in rows:
            table = (
                results.setdefault("transductive", []) if "balanced" in row else results["scores"]
            )
            table.append({"source": source, **row})
    return results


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
