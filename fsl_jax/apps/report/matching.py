"""Finds the rows of the papers' tables that a run can be compared with."""

import json
from typing import Any

from fsl_jax.apps.reproduce.papers import TABLES, Row
from fsl_jax.apps.reproduce.runs import Job
from fsl_jax.config import flatten
from fsl_jax.keys import Trait, keys_with


def published_rows(config: dict[str, Any]) -> tuple[dict[str, Row], list[str]]:
    """The published rows of a `config.json`'s method, by measure, and how the run differs."""
    ours, data = flatten(config), config["data"]["name"]
    rows = [r for table in TABLES.values() for r in table.rows if r.paper and r.split == "test"]
    for run in dict.fromkeys(row.run for row in rows if row.run.data == data):
        full, small = (
            flatten(json.loads(Job(run, small=x).config.to_json())) for x in (False, True)
        )
        if _method(full) == _method(ours):
            changes = _changes(ours, full)
            if len(from_small := _changes(ours, small)) < len(changes):
                changes = ["small scale", *from_small]
            return {row.measure: row for row in rows if row.run == run}, changes
    return {}, []


def _method(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that tell methods apart. A loss term counts by being on, not by its weight."""
    terms = {key: True for key in settings if key.startswith("loss.") and settings[key]}
    return terms | {key: settings[key] for key in keys_with(Trait.METHOD)}


def _changes(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    keys = theirs.keys() - keys_with(Trait.COMPARABLE) - {"teacher.path", "eval.shots"}
    return [f"{key} changed" for key in sorted(keys) if ours.get(key, theirs[key]) != theirs[key]]
