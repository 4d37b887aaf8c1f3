"""Stored results, and the one key that says what they are the results of."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fsl_jax import outputs
from fsl_jax.data.store import DataIdentity
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.protocol import AnyProtocol, WholeSplit
from fsl_jax.models.export import serialise
from fsl_jax.models.model import Model

Results = dict[str, Any]  # As docs/formats.md describes.


class ResultKey(NamedTuple):
    """All that decides a score. Whoever reuses stored results asks for them by their key."""

    models: list[dict[str, Any]]  # Each with the hash of its weights.
    data: tuple[Any, ...]  # Its fingerprint, the seed that divided it, and any classes left out.
    split: str
    protocol: dict[str, Any]
    classifiers: frozenset[str]


def result_key(
    encoder: Encoder, data: DataIdentity, split: str, protocol: AnyProtocol
) -> ResultKey:
    """The key of the results that scoring would give. `data` is a store's identity."""
    described = protocol.describe()
    if encoder.centre:
        described["centre"] = "support" if encoder.needs_support_mean else "base"
    if encoder.views > 1:
        described["views"] = encoder.views
    classifiers = ("trained",) if isinstance(protocol, WholeSplit) else protocol.classifiers
    models = [_describe_model(model) for model in encoder.models]
    return ResultKey(models, _data_key(data), split, described, frozenset(classifiers))


def key_of(results: Results) -> ResultKey:
    first = dict(results["model"])
    others = first.pop("ensemble_with", [])
    rows = results["scores"] + results.get("transductive", [])
    classifiers = frozenset(row["classifier"] for row in rows)
    data = results["data"]
    return ResultKey(
        [first, *others], _data_key(data), data["split"], results["protocol"], classifiers
    )


def read_results(path: Path, key: ResultKey) -> Results | None:
    """The results in `path` if they have this key. Otherwise they have to be measured."""
    try:
        results = json.loads(path.read_bytes())
        stored = key_of(results)
        same = stored._replace(models=key.models) == key and _same_models(stored.models, key.models)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    return results if same else None


def write_results(path: Path, results: Results) -> None:
    outputs.write(path, (json.dumps(results, indent=2) + "\n").encode())


def _describe_model(model: Model) -> dict[str, Any]:
    facts = {key: model.origin[key] for key in ("data", "splits", "step", "generation", "weights")}
    return facts | {"dtype": model.network.dtype, "weights_sha256": serialise(model).sha256}


def _data_key(data: DataIdentity) -> tuple[Any, ...]:
    return data["fingerprint"], data.get("split_seed"), *data.get("classes_left_out", ())


def _same_models(stored: Sequence[dict[str, Any]], wanted: Sequence[dict[str, Any]]) -> bool:
    def same(theirs: dict[str, Any], ours: dict[str, Any]) -> bool:
        if "weights_sha256" in theirs:
            return theirs["weights_sha256"] == ours["weights_sha256"]
        # Results written by 0.2.0 have no hash, and tell a model only by how it was trained.
        keys = "splits", "step", "generation", "weights"
        trained_alike = all(theirs[key] == ours[key] for key in keys)
        return trained_alike and _data_key(theirs["data"]) == _data_key(ours["data"])

    return len(stored) == len(wanted) and all(map(same, stored, wanted))
