"""The files of CIFAR-100's two official archives, binary and Python."""

from pathlib import Path
from typing import IO

import numpy as np

from fsl_jax.data.formats import SourceData, reading_errors
from fsl_jax.data.formats.pickles import load_plain, text
from fsl_jax.data.formats.tree import Tree

_KIND = "file of CIFAR-100"


def read(tree: Tree, scratch: IO[bytes]) -> SourceData | None:
    """The data of the first unpacked archive in `tree`, if there is one."""
    for folder, file_names in tree.items():
        binary = {"train.bin", "fine_label_names.txt"} <= set(file_names)
        if binary or {"train", "meta"} <= set(file_names):
            return _read_folder(folder, binary, scratch)
    return None


def _read_folder(folder: Path, binary: bool, scratch: IO[bytes]) -> SourceData:
    source = SourceData("official archive")
    with reading_errors(path := folder / ("fine_label_names.txt" if binary else "meta"), _KIND):
        if binary:
            names = path.read_text("utf-8-sig").split()
        else:
            names = [text(name) for name in load_plain(path, scratch)["fine_label_names"]]
    for split in "train", "test":
        with reading_errors(path := folder / (f"{split}.bin" if binary else split), _KIND):
            if binary:  # A record is the coarse label, the fine label and the pixels.
                records = np.fromfile(path, np.uint8).reshape(-1, 3074)
                labels, planes = records[:, 1], records[:, 2:]
            else:
                content = load_plain(path, scratch)
                labels = np.asarray(content["fine_labels"])
                planes = np.asarray(content["data"]).astype(np.uint8, casting="same_kind")
            images = planes.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1)
            source.add(split, [names[label] for label in labels], images)
    return source
