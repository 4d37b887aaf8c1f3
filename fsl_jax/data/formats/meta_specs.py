"""Meta-Dataset's `dataset_spec.json`: which classes each split has, and how they are related."""

import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

from fsl_jax import files
from fsl_jax.data.formats import reading_errors
from fsl_jax.data.split import Hierarchy

_SPLITS = {"train": "TRAIN", "val": "VALID", "test": "TEST"}
_LEAVES = range(5, 393)  # An ImageNet episode comes from a node with 5 to 392 classes below it.


class SplitSpec(NamedTuple):
    """The file, the name and the number of images of each class. `store.json` has these keys."""

    files: list[str]
    classes: list[str]
    counts: list[int]
    hierarchy: Hierarchy | None


def read_spec(path: Path) -> dict[str, SplitSpec]:
    """Reads a spec, and leaves out the splits that have no classes."""
    with reading_errors(path, "spec of Meta-Dataset"):
        spec = files.read_json(path)
        names = _in_order(spec["class_names"])
        read = _READERS[spec["__class__"]]
        splits, first = {}, 0  # Class ids run on from one split to the next.
        for split, key in _SPLITS.items():
            counts, hierarchy = read(spec, key, first)
            ids = range(first, first := first + len(counts))
            records = [spec["file_pattern"].replace("{}", str(number)) for number in ids]
            if ids:
                splits[split] = SplitSpec(records, [names[i] for i in ids], counts, hierarchy)
        return splits


def _read_flat(spec: dict[str, Any], split: str, first: int) -> tuple[list[int], None]:
    counts = _in_order(spec["images_per_class"])
    return counts[first : first + spec["classes_per_split"][split]], None


def _read_alphabets(spec: dict[str, Any], split: str, first: int) -> tuple[list[int], Hierarchy]:
    earlier = itertools.takewhile(lambda key: key != split, _SPLITS.values())
    start = sum(spec["superclasses_per_split"][key] for key in earlier)
    stop = start + spec["superclasses_per_split"][split]
    sizes = _in_order(spec["classes_per_superclass"])[start:stop]
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    groups = tuple(tuple(range(*pair)) for pair in edges)
    return _in_order(spec["images_per_class"])[first:][: sum(sizes)], Hierarchy(groups, whole=False)


def _read_wordnet(spec: dict[str, Any], split: str, first: int) -> tuple[list[int], Hierarchy]:
    children = {node["wn_id"]: node["children_ids"] for node in spec["split_subgraphs"][split]}
    names = _in_order(spec["class_names"])[first:][: sum(not each for each in children.values())]

    @functools.cache
    def leaves(node: str) -> frozenset[int]:  # A set, since a node may have several parents.
        return frozenset().union(*map(leaves, children[node])) or frozenset([names.index(node)])

    spans = (tuple(sorted(leaves(node))) for node in sorted(children))
    groups = tuple(span for span in spans if len(span) in _LEAVES)
    return [spec["images_per_class"][split][name] for name in names], Hierarchy(groups, whole=True)


def _in_order(by_number: dict[str, Any]) -> list[Any]:
    return [by_number[str(number)] for number in range(len(by_number))]


# Each gives a split's image counts and hierarchy, from the spec and the split's first class id.
_READERS = {
    "DatasetSpecification": _read_flat,
    "BiLevelDatasetSpecification": _read_alphabets,
    "HierarchicalDatasetSpecification": _read_wordnet,
}
