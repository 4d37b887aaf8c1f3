"""Copies with a pickle or an npz file for each split: those of RFS, Ren et al. and TADAM."""

import math
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from fsl_jax.data.decoding import open_rgb
from fsl_jax.data.formats import SPLITS, Copy, Label, Part, blaming, split_named
from fsl_jax.data.formats.pickles import load_plain, text
from fsl_jax.data.formats.tree import Tree, find
from fsl_jax.data.images import decode_each, squash
from fsl_jax.errors import InputError

SUFFIXES = ".npz", ".pickle", ".pkl"


def find_files(tree: Tree, root: Path, hint: str, chosen: Path | None) -> dict[str, Path]:
    """The file of each split. Of several sets, the `chosen` file's, or the one with a `hint`."""
    sets: dict[tuple[Path, str], dict[str, Path]] = {}
    for path in find(tree, *SUFFIXES):
        # train_phase_val and train_phase_test are further images of the training classes.
        words = re.split(r"[^a-z0-9]+", path.name.lower().replace("train_phase_train.", "train."))
        named = [split for split in map(split_named, words) if split]
        if len(named) == 1 and not {"labels", "trainval"} & set(words):
            others = " ".join(word for word in words if not split_named(word))
            sets.setdefault((path.parent, others), {})[named[0]] = path

    def merit(key: tuple[Path, str]) -> tuple[bool, bool, int]:
        place = re.sub(r"[^a-z0-9]", "", f"{key[0].relative_to(root)}{key[1]}".lower())
        return chosen in sets[key].values(), hint in place, len(sets[key])

    top = max(map(merit, sets), default=None)
    best = [key for key in sets if merit(key) == top]
    # Ren's loader unpacks his PNG pickles into npz files beside them.
    copies = {(folder, words.replace("png pkl", "npz")) for folder, words in best}
    if len(copies) > 1 and len(sets[best[0]]) == len(SPLITS):
        one, other = sets[best[0]]["train"], sets[best[-1]]["train"]
        raise InputError(f"{one} and {other} belong to two data sets. Give one of these files.")
    return sets[best[0]] if best else {}


def read(
    paths: Mapping[str, Path], classes: Mapping[str, Sequence[str]], size: int, scratch: IO[bytes]
) -> Copy:
    parts = []
    for split in SPLITS:
        path = paths[split]
        with blaming(path, "npz file" if _is_npz(path) else "pickle"):
            form, labels, shape, images = _read_file(path, classes[split], size, scratch)
            if shape[1:] != (size, size, 3):
                raise InputError(
                    f"{path} holds images shaped {list(shape[1:])}, not {[size, size, 3]}. "
                    "Is it another benchmark's?"
                )
            if len(labels) != shape[0]:
                raise ValueError(f"{shape[0]} images have {len(labels)} labels")
        parts.append(Part(split, labels, images))
    return Copy(form, parts)


def _read_file(
    path: Path, classes: Sequence[str], size: int, scratch: IO[bytes]
) -> tuple[str, Sequence[Label], tuple[int, ...], Iterable[np.ndarray]]:
    """Its form, its labels, the shape of its images, and those."""
    if _is_npz(path):
        with zipfile.ZipFile(path) as npz:
            if "features.npy" in npz.namelist():
                with npz.open("targets.npy") as file:
                    targets = np.lib.format.read_array(file).tolist()
                return "TADAM npz", targets, *_stream(path, "features.npy")
        shape, bgr = _stream(path, "images.npy")
        return "npz", _labels_beside(path, classes, scratch), shape, (x[..., ::-1] for x in bgr)

    content = load_plain(path, scratch)
    if isinstance(content, list):

        def decode(row: int) -> np.ndarray:
            return squash(open_rgb(f"{row} of {path}", np.asarray(content[row]).tobytes()), size)

        labels, shape = _labels_beside(path, classes, scratch), (len(content), size, size, 3)
        return "PNG pickles", labels, shape, decode_each(decode, range(len(content)))
    if {"image_data", "class_dict"} <= content.keys():
        images = _pixels(content["image_data"])
        rows = {int(r): text(c) for c, own in content["class_dict"].items() for r in np.ravel(own)}
        return "Ren's cache", [rows[row] for row in range(len(rows))], images.shape, images
    if {"data", "labels"} <= content.keys():
        images = _pixels(content["data"])
        return "RFS pickles", _named(content), images.shape, images
    raise InputError(f"{path} holds no images that fsl-jax knows. docs/data.md lists the forms.")


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _pixels(array: Any) -> np.ndarray:
    if (images := np.asarray(array)).dtype != np.uint8:
        raise ValueError(f"its pixels are {images.dtype}, not bytes")
    return images


def _stream(path: Path, member: str) -> tuple[tuple[int, ...], Iterator[np.ndarray]]:
    """An array's shape, and its rows one by one. NumPy would read all of them at once."""
    with zipfile.ZipFile(path) as npz, npz.open(member) as file:
        np.lib.format.read_magic(file)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        start = file.tell()
    if fortran or dtype != np.uint8:
        raise ValueError("its pixels are not rows of bytes")

    def rows() -> Iterator[np.ndarray]:
        with blaming(path, "npz file"), zipfile.ZipFile(path) as npz, npz.open(member) as file:
            file.read(start)
            for _ in range(shape[0]):
                yield np.frombuffer(file.read(math.prod(shape[1:])), np.uint8).reshape(shape[1:])

    return shape, rows()


def _named(content: dict[str, Any]) -> Sequence[Label]:
    """The labels of an RFS pickle: WordNet ids if it has them all, and else numbers."""
    labels = np.asarray(content["labels"]).tolist()
    used, listed = sorted(set(labels)), content.get("label2catname", {})
    if not isinstance(listed, dict):
        listed = np.asarray(listed).tolist()
        listed = dict(zip(used, listed, strict=True) if len(listed) == len(used) else [])
    names = {label: name for name, label in content.get("catname2label", {}).items()} | listed
    return [text(names[label]) for label in labels] if names.keys() >= set(used) else labels


def _labels_beside(images: Path, classes: Sequence[str], scratch: IO[bytes]) -> Sequence[Label]:
    """tieredImageNet's labels, by MetaOptNet's keys or Ren's. His lead to WordNet ids."""
    path = images.with_name(re.sub(r"(images.*)?\.\w+$", "labels.pkl", images.name))
    with blaming(path, "pickle of labels"):
        content = load_plain(path, scratch)
        if "labels" in content:
            return np.asarray(content["labels"]).tolist()
        labels = np.asarray(content["label_specific"]).tolist()
        lists = path.with_name("class_names.txt"), path.with_name("synsets.txt")
        if "label_specific_str" not in content or not all(map(Path.is_file, lists)):
            return labels
        lines = (map(str.strip, file.read_text("utf-8-sig").splitlines()) for file in lists)
        ids = {name: wnid for name, wnid in zip(*lines, strict=False) if wnid in classes}
        names = [ids.get(text(name).strip()) for name in np.asarray(content["label_specific_str"])]
        known = [name for name in names if name]
        return [known[label] for label in labels] if len(set(known)) == len(names) else labels
