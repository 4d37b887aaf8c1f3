"""Scores with all that is needed to trust and repeat them: `results.json` and `evaluate`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fsl_jax import files
from fsl_jax.data.benchmarks import open_data
from fsl_jax.data.store import Store
from fsl_jax.errors import InputError
from fsl_jax.fewshot.protocol import Protocol, WholeSplit
from fsl_jax.fewshot.scoring import score, score_classifier
from fsl_jax.models.export import load_model
from fsl_jax.models.model import Model
from fsl_jax.views.augment import Augment

Results = dict[str, Any]


def evaluate(
    model: Model | files.PathLike,
    data: str | None = None,
    *,
    split: str = "test",
    ways: int = 5,
    shots: int | Sequence[int] = (1, 5),
    queries: int = 15,
    episodes: int = 600,
    seed: int = 0,
    output: files.PathLike | None = None,
    data_dir: files.PathLike | None = None,
) -> Results:
    """Scores a model by the papers' protocol, with support images augmented as its recipe says.

    A model of `cifar100`, which has no unseen classes, gets its error rate there instead.

    Args:
        model: a model, a workdir or an exported model folder.
        data: a prepared data set; by default the one that the model was trained on.
        output: a JSON file to write the results to.

    Returns:
        `protocol`, `data`, `model` and `scores`, as docs/formats.md describes.
    """
    if not isinstance(model, Model):
        model = load_model(model)
    episodic = Protocol(
        episodes=episodes,
        ways=ways,
        shots=(shots,) if isinstance(shots, int) else tuple(shots),
        queries=queries,
        seed=seed,
        support_copies=model.origin["support"]["copies"],
        support_augment=Augment(**model.origin["support"]["augment"]),
    )
    store = open_data(data or model.origin["data"]["name"], data_dir)
    protocol = protocol_for(store, model.classes, episodic)
    protocol.check(store.split(split))
    size, wanted = store.split(split).images.shape[1], model.preprocessing.image_size
    if size != wanted:
        raise InputError(f"{store.name} has {size} px images, but the model takes {wanted} px.")
    path = None if output is None else files.local_path(output)
    if path:
        if path.is_dir():
            raise InputError(f"the output {path} is a folder. Name a file.")
        files.make_folder(path.parent)
    results = measure(model, store, split, protocol)
    if path:
        files.write_json(path, results)
    return results


def protocol_for(
    store: Store, learnt: tuple[str, ...], episodic: Protocol
) -> Protocol | WholeSplit:
    """Episodes, unless the store tests the very classes that it trains, and these were learnt."""
    supervised = store.split("test").classes == store.split("train").classes == learnt
    return WholeSplit() if supervised else episodic


def read_results(path: Path) -> Results | None:
    """Stored results, or None if they have to be measured again."""
    try:
        results = json.loads(path.read_bytes())
        return results if {"protocol", "data", "model", "scores"} <= set(results) else None
    except (OSError, ValueError, TypeError):
        return None


def measure(model: Model, store: Store, split: str, protocol: Protocol | WholeSplit) -> Results:
    """Scores `model` on a split that `protocol` has checked."""
    part = store.split(split)
    if isinstance(protocol, WholeSplit):
        scores = score_classifier(model, part)
    else:
        scores = score(model, part, protocol)
    origin = {key: model.origin[key] for key in ("data", "splits", "step", "generation", "weights")}
    return {
        "protocol": protocol.describe(),
        "data": {
            "name": store.name,
            "split": split,
            "fingerprint": store.fingerprint,
            "complete": store.complete,
            "synthetic": store.synthetic,
            "images": len(part.images),
            "classes": len(part.classes),
            "classes_seen_in_training": len(set(part.classes) & set(model.classes)),
        },
        "model": origin | {"dtype": model.network.dtype},
        "scores": [{"source": store.name, **row} for row in scores],
    }
