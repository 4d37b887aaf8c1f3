"""Copies with a pickle or an npz file for each split: those of RFS, Ren et al. and TADAM."""

import math
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from fsl_jax.data.decoding import open_rgb
from fsl_jax.data.formats import SPLITS, Label, SourceData, reading_errors, split_named
from fsl_jax.data.formats.pickles import load_plain, text
from fsl_jax.data.formats.tree import Tree, find
from fsl_jax.data.images import decode_each, squash
from fsl_jax.errors import InputError

SUFFIXES = ".npz", ".pickle", ".pkl"


def find_files(tree: Tree, root: Path, hint: str, chosen: Path) -> dict[str, Path]:
    """The file of each split.

    A folder may hold several sets of such files. The set with the file that the user has `chosen`
    comes first, then one with the `hint` in its path, and then the most complete one.
    """
    sets: dict[tuple[Path, str], dict[str, Path]] = {}
    for path in find(tree, *SUFFIXES):
        # train_phase_val and train_phase_test are further images of the training classes.
        words = re.split(r"[^a-z0-9]+", path.name.lower().replace("train_phase_train.", "train."))
        splits = [split for split in map(split_named, words) if split]
        if len(splits) == 1 and not {"labels", "trainval"} & set(words):
            others = " ".join(word for word in words if not split_named(word))
            sets.setdefault((path.parent, others), {})[splits[0]] = path

    def priority(key: tuple[Path, str]) -> tuple[bool, bool, int]:
        place = re.sub(r"[^a-z0-9]", "", f"{key[0].relative_to(root)}{key[1]}".lower())
        return chosen in sets[key].values(), hint in place, len(sets[key])

    top = max(map(priority, sets), default=None)
    best = [key for key in sets if priority(key) == top]
    # Ren's loader unpacks the PNG pickles into npz files beside them, so those two sets are one.
    copies = {(folder, words.replace("png pkl", "npz")) for folder, words in best}
    if len(copies) > 1 and len(sets[best[0]]) == len(SPLITS):
        one, other = sets[best[0]]["train"], sets[best[-1]]["train"]
        raise InputError(f"{one} and {other} belong to two data sets. Give one of these files.")
    return sets[best[0]] if best else {}


def read(
    paths: Mapping[str, Path], classes: Mapping[str, Sequence[str]], size: int, scratch: IO[bytes]
) -> SourceData:
    source = SourceData(form="")
    for split in SPLITS:
        path = paths[split]
        with reading_errors(path, "npz file" if _is_npz(path) else "pickle"):
            source.form, labels, shape, images = _read_file(path, classes[split], size, scratch)
            if shape[1:] != (size, size, 3):
                raise InputError(
                    f"{path} holds images shaped {list(shape[1:])}, not {[size, size, 3]}. "
                    "Is it another benchmark's?"
                )
            if len(labels) != shape[0]:
                raise ValueError(f"{shape[0]} images have {len(labels)} labels")
            source.add(split, labels, images)
    return source


def _read_file(
    path: Path, classes: Sequence[str], size: int, scratch: IO[bytes]
) -> tuple[str, Sequence[Label], tuple[int, ...], Iterable[np.ndarray]]:
    """Returns the file's form, its labels, the shape [N, H, W, C] of its images, and the images."""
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
        rows_of_class = content["class_dict"].items()
        names = {int(row): text(name) for name, rows in rows_of_class for row in np.ravel(rows)}
        return "Ren's cache", [names[row] for row in range(len(names))], images.shape, images
    if {"data", "labels"} <= content.keys():
        images = _pixels(content["data"])
        return "RFS pickles", _rfs_labels(content), images.shape, images
    raise InputError(f"{path} holds no images that fsl-jax knows. docs/data.md lists the forms.")


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _pixels(array: Any) -> np.ndarray:
    if (images := np.asarray(array)).dtype != np.uint8:
        raise ValueError(f"its pixels are {images.dtype}, not bytes")
    return images


def _open_member(path: Path, member: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as npz:
        return npz.open(member)  # This keeps the file open until it is closed itself.


def _stream(path: Path, member: str) -> tuple[tuple[int, ...], Iterator[np.ndarray]]:
    """An array's shape, and its rows one by one. NumPy would read all of them at once."""
    with _open_member(path, member) as file:
        np.lib.format.read_magic(file)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        start = file.tell()
    if fortran or dtype != np.uint8:
        raise ValueError("its pixels are not rows of bytes")

    def rows() -> Iterator[np.ndarray]:
        with reading_errors(path, "npz file"), _open_member(path, member) as file:
            file.read(start)
            for _ in range(shape[0]):
                yield np.frombuffer(file.read(math.prod(shape[1:])), np.uint8).reshape(shape[1:])

    return shape, rows()


def _rfs_labels(content: dict[str, Any]) -> Sequence[Label]:
    """The labels of an RFS pickle: WordNet ids if it has them all, and else numbers."""
    labels = np.asarray(content["labels"]).tolist()
    used, listed = sorted(set(labels)), content.get("label2catname", {})
    if not isinstance(listed, dict):
        listed = np.asarray(listed).tolist()
        listed = dict(zip(used, listed, strict=True) if len(listed) == len(used) else [])
    names = {label: name for name, label in content.get("catname2label", {}).items()} | listed
    return [text(names[label]) for label in labels] if names.keys() >= set(used) else labels


def _labels_beside(images: Path, classes: Sequence[str], scratch: IO[bytes]) -> Sequence[Label]:
    """Reads tieredImageNet's labels, in MetaOptNet's layout or in Ren's.

    Ren's become WordNet ids if the two lists that translate them are there, and complete.
    """
    path = images.with_name(re.sub(r"(images.*)?\.\w+$", "labels.pkl", images.name))
    with reading_errors(path, "pickle of labels"):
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
        found = [name for name in names if name]
        return [found[label] for label in labels] if len(set(found)) == len(names) else labels
