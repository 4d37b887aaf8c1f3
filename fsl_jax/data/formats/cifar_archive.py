"""The files of CIFAR-100's two official archives, binary and Python."""

from pathlib import Path
from typing import IO

import numpy as np

from fsl_jax.data.formats import Copy, Part, blaming
from fsl_jax.data.formats.pickles import load_plain, text
from fsl_jax.data.formats.tree import Tree

_KIND = "file of CIFAR-100"


def read(tree: Tree, scratch: IO[bytes]) -> Copy | None:
    for folder, names in tree.items():
        if {"train.bin", "fine_label_names.txt"} <= set(names):
            return Copy("official archive", [_binary(folder, split) for split in ("train", "test")])
        if {"train", "meta"} <= set(names):
            parts = [_python(folder, split, scratch) for split in ("train", "test")]
            return Copy("official archive", parts)
    return None


def _binary(folder: Path, split: str) -> Part:
    with blaming(path := folder / "fine_label_names.txt", _KIND):
        names = path.read_text("utf-8-sig").split()
    with blaming(path := folder / f"{split}.bin", _KIND):
        # A record is the coarse label, the fine label and the pixels.
        records = np.fromfile(path, np.uint8).reshape(-1, 3074)
        return _part(split, names, records[:, 1], records[:, 2:])


def _python(folder: Path, split: str, scratch: IO[bytes]) -> Part:
    with blaming(path := folder / "meta", _KIND):
        names = [text(name) for name in load_plain(path, scratch)["fine_label_names"]]
    with blaming(path := folder / split, _KIND):
        content = load_plain(path, scratch)
        planes = np.asarray(content["data"]).astype(np.uint8, casting="same_kind")
        return _part(split, names, np.asarray(content["fine_labels"]), planes)


def _part(split: str, names: list[str], labels: np.ndarray, planes: np.ndarray) -> Part:
    images = planes.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1)
    return Part(split, [names[label] for label in labels], images)
