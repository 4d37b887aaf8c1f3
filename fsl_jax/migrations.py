"""Reads what earlier releases wrote. The rest of the package knows only today's formats."""

import math
from typing import Any

import numpy as np

from fsl_jax.keys import KEYS

Json = dict[str, Any]


def run_record(record: Json) -> Json:
    """Fills in the keys that a workdir's `config.json` lacks because they came later.

    A new key's default must therefore do what was done before the key existed.
    """
    # Version 0.1 had only benchmarks, each at one size.
    sizes = {"glyphs": 16, "mini_imagenet": 84, "tiered_imagenet": 84}
    record["data"].setdefault("image_size", sizes.get(record["data"]["name"], 32))
    record.setdefault("training_images", None)
    for name, key in KEYS.items():
        group, _, leaf = name.rpartition(".")
        (record.setdefault(group, {}) if group else record).setdefault(leaf, key.plain_default)
    return record


def model(description: Json) -> Json:
    """A `model.json`. Format 1 had one set of fields for all backbones and heads."""
    if description["format_version"] > 1:
        return description
    saved = description["architecture"]
    arguments = {"widths": saved["widths"], "drop_rate": saved["drop_rate"]}
    if saved["backbone"] == "resnet12":
        arguments["dropblock_ramp_steps"] = saved["dropblock_ramp_steps"]
    hidden = {"hidden_layers": saved["head_layers"]}
    heads = {
        "classifier": {"outputs": saved["classes"]},
        "equivariance_head": {"outputs": saved["transforms"], **hidden},
        "invariance_head": {"outputs": saved["invariant_dimensions"], **hidden},
    }
    heads = {name: head for name, head in heads.items() if head["outputs"]}
    architecture = {"backbone": saved["backbone"], "arguments": arguments, "heads": heads}
    return {"margin": None, "image_hashes": None} | description | {"architecture": architecture}


def meta_dataset_index(description: Json) -> Json:
    """Meta-Dataset's `store.json`. That of 0.2.0 has nothing to tell changed files by."""
    for sources in description["sources"].values():
        for entry in sources.values():
            entry.setdefault("starts_crc32", None)
    return {"newest_record_ns": math.inf} | description


def restore_state(read: Any, like: Any, version: int) -> Any:
    """A train state shaped as `like`, by `read(template)` from a checkpoint of any format.

    Format 1 had fields for BatchNorm's statistics and for IER's memory bank.
    """
    if version > 1:
        return read(like)
    unchanged = "step", "params", "opt_state", "teacher"
    template = {name: getattr(like, name) for name in unchanged}
    saved = read(template | like.collections | {"bank": like.terms.get("invariance")})
    return like.replace(
        **{name: saved[name] for name in unchanged},
        collections={"batch_stats": saved["batch_stats"]},
        terms=dict.fromkeys(like.terms, saved["bank"]),
    )


def trained_alike(one: Any, other: Any) -> bool:
    """Whether two results are of one model, if either lacks the weights' hash, as 0.2.0's do."""
    same_data = all(
        one["data"].get(k) == other["data"].get(k) for k in ("fingerprint", "split_seed")
    )
    return same_data and all(
        one[k] == other[k] for k in ("splits", "step", "generation", "weights")
    )


def scored_duplicates(results: Any) -> bool:
    """Whether results on a user's images are 0.2.0's, which did not leave out duplicate images."""
    return "overlap_known" not in results["data"]


def classifier(description: Json, arrays: Json) -> tuple[Json, Json]:
    """A saved classifier's two files. One of version 1 keeps the probabilities that it gave."""
    if description["format_version"] > 1:
        return description, arrays
    calibration = zip(("scale", "accuracy", "held_out"), description["calibration"], strict=True)
    added = {
        "models": [None] * description["models"],
        "settings": description["settings"] | {"names": False},
        "calibration": dict(calibration),
        "even_out": False,
        "spread": None,
        "doubts_strangers": False,
    }
    # It has no hashes, so each of its images counts as unlike any other.
    return description | added, arrays | {"hashes": np.arange(len(arrays["labels"]), dtype="<u8")}
