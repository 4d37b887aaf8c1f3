"""Finds the rows of the papers' tables that a run stands for."""

import json
from pathlib import Path
from typing import Any

from fsl_jax.apps.reproduce.papers import TABLES, Row
from fsl_jax.apps.reproduce.reproduction import HARMLESS
from fsl_jax.apps.reproduce.runs import Job
from fsl_jax.config import flatten
from fsl_jax.keys import Trait, keys_with

_METHOD = sorted(keys_with(Trait.METHOD))


def published_rows(config: dict[str, Any]) -> tuple[dict[str, Row], list[str]]:
    """By measure, the figures of a `config.json`'s method, and how the run departs from them."""
    ours, data = flatten(config), config["data"]["name"]
    rows = [r for t in TABLES.values() for r in t.rows if r.paper and r.split == "test"]
    for run in dict.fromkeys(row.run for row in rows if row.run.data == data):
        full, small = (_settings(Job(run, Path(), scale, {})) for scale in (False, True))
        if _method(full) == _method(ours):
            is_small = len(_changes(ours, small)) < len(_changes(ours, full))
            changes = [f"{key} changed" for key in _changes(ours, small if is_small else full)]
            return {r.measure: r for r in rows if r.run == run}, [
                "small scale"
            ] * is_small + changes
    return {}, []


def _settings(job: Job) -> dict[str, Any]:
    return flatten(json.loads(json.dumps(job.config.to_dict())))


def _method(settings: dict[str, Any]) -> list[Any]:
    terms = sorted(key for key in settings if key.startswith("loss.") and settings[key])
    return [*terms, *(settings[key] for key in _METHOD)]


def _changes(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    keys = theirs.keys() - HARMLESS - {"teacher.path", "eval.shots"}
    return sorted(key for key in keys if ours.get(key, theirs[key]) != theirs[key])
