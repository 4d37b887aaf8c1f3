"""Scores with all that is needed to trust and repeat them: `results.json` and `evaluate`."""

from collections.abc import Sequence
from typing import Any

from fsl_jax import files
from fsl_jax.data.benchmarks import open_data
from fsl_jax.data.store import Store
from fsl_jax.errors import InputError
from fsl_jax.fewshot.protocol import Protocol
from fsl_jax.fewshot.scoring import score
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

    Args:
        model: a model, a workdir or an exported model folder.
        data: a prepared data set; by default the one that the model was trained on.
        output: a JSON file to write the results to.

    Returns:
        `protocol`, `data`, `model` and `scores`, as docs/formats.md describes.
    """
    if not isinstance(model, Model):
        model = load_model(model)
    protocol = Protocol(
        episodes=episodes,
        ways=ways,
        shots=(shots,) if isinstance(shots, int) else tuple(shots),
        queries=queries,
        seed=seed,
        support_copies=model.origin["support"]["copies"],
        support_augment=Augment(**model.origin["support"]["augment"]),
    )
    store = open_data(data or model.origin["data"]["name"], data_dir)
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


def measure(model: Model, store: Store, split: str, protocol: Protocol) -> Results:
    """Scores `model` on a split that `protocol` has checked."""
    part = store.split(split)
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
        "model": {
            "data": model.origin["data"],
            "step": model.origin["step"],
            "dtype": model.network.dtype,
        },
        "scores": [{"source": store.name, **row} for row in score(model, part, protocol)],
    }
