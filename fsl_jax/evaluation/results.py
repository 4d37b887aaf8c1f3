"""Stored results, and the one key that says what they are the results of."""

import json
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from fsl_jax import migrations, outputs
from fsl_jax.data.store import DataIdentity
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.protocol import AnyProtocol, ProtocolRecord, WholeSplit
from fsl_jax.evaluation.scoring import Score
from fsl_jax.models.export import serialise
from fsl_jax.models.model import Model


class DataRecord(DataIdentity):
    split: str
    form: str | None
    complete: bool
    synthetic: bool
    images: int
    classes: int
    classes_seen_in_training: int | None
    overlap_known: bool


class ModelRecord(TypedDict):
    data: DataIdentity
    splits: list[str]
    step: int | None
    generation: int
    weights: str
    dtype: str
    weights_sha256: str
    ensemble_with: NotRequired[list["ModelRecord"]]


class Results(TypedDict):
    """The content of `results.json`. docs/formats.md describes each field."""

    protocol: ProtocolRecord
    data: DataRecord
    model: ModelRecord
    scores: list[Score]
    transductive: NotRequired[list[Score]]
    untrained: NotRequired[list[Score]]


class ResultKey(NamedTuple):
    """All that decides a score. Whoever reuses stored results asks for them by their key."""

    models: list[ModelRecord]  # They are compared by the hashes of their weights.
    data: tuple[Any, ...]  # Its fingerprint, the seed that divided it, and any classes left out.
    split: str
    protocol: ProtocolRecord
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
    first = results["model"].copy()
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
        pairs = zip(stored.models, key.models, strict=True)
        same = stored._replace(models=key.models) == key and all(_same_model(*x) for x in pairs)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return results if same else None


def write_results(path: Path, results: Results | list[Results]) -> None:
    outputs.write(path, (json.dumps(results, indent=2) + "\n").encode())


def _describe_model(model: Model) -> ModelRecord:
    origin: Any = model.origin
    facts: Any = {key: origin[key] for key in ("data", "splits", "step", "generation", "weights")}
    return facts | {"dtype": model.network.dtype, "weights_sha256": serialise(model).sha256}


def _data_key(data: DataIdentity) -> tuple[Any, ...]:
    return data["fingerprint"], data.get("split_seed"), *data.get("classes_left_out", ())


def _same_model(one: ModelRecord, other: ModelRecord) -> bool:
    if "weights_sha256" in one.keys() & other.keys():
        return one["weights_sha256"] == other["weights_sha256"]
    return migrations.trained_alike(one, other)
