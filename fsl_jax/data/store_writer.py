"""Sorts a source's images into a store by way of a scratch file, so that few are ever in memory.

Classes are ordered by name and a class's images by the SHA-256 of their bytes, so fingerprints,
subsets and episodes do not depend on the form in which the images came.
"""

import collections
import contextlib
import errno
import hashlib
import itertools
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm.auto import tqdm

from fsl_jax.data.formats import Label, Part
from fsl_jax.data.store import drafting
from fsl_jax.errors import InputError

Rows = list[tuple[bytes, int]]  # Each image's SHA-256, and its place in the pile.
Key = tuple[str | None, Label]  # The split and the label that the source gave.


class Pile:
    """Images `size` px square. Those of a class lie together, so a disk never has far to seek."""

    def __init__(self, scratch: IO[bytes], size: int, counts: Mapping[Key, int]):
        self._scratch, self._size, self._bytes = scratch, size, 3 * size**2
        self._starts = dict(zip(counts, itertools.accumulate([0, *counts.values()]), strict=False))
        self.classes: dict[Key, Rows] = {key: [] for key in counts}

    def add(self, part: Part, bar: tqdm) -> None:
        for label, image in zip(part.labels, part.images, strict=True):
            pixels, rows = image.tobytes(), self.classes[part.split, label]
            place = self._starts[part.split, label] + len(rows)
            rows.append((hashlib.sha256(pixels).digest(), place))
            self._scratch.seek(place * self._bytes)
            self._scratch.write(pixels)
            bar.update()

    def write(
        self,
        folder: Path,
        splits: Mapping[str, Mapping[str, Rows]],
        *,
        cache: bool = False,
        **facts: Any,
    ) -> None:
        """Writes the store whose classes have these rows."""
        counts = {s: {c: len(rows[c]) for c in sorted(rows)} for s, rows in splits.items()}
        total = sum(sum(each.values()) for each in counts.values())
        with drafting(folder, cache=cache) as draft, _bar("store", total) as bar:
            draft.description = facts | {"splits": counts}
            for split, classes in counts.items():
                places = [place for name in classes for _, place in sorted(splits[split][name])]
                shape, digest = (len(places), self._size, self._size, 3), hashlib.sha256()
                with draft.array_file(split).open("wb") as file:
                    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                    for place in places:
                        self._scratch.seek(place * self._bytes)
                        file.write(pixels := self._scratch.read(self._bytes))
                        digest.update(pixels)
                        bar.update()
                draft.contents[split] = [classes, shape, digest.hexdigest()]


def count_labels(parts: Sequence[Part]) -> collections.Counter[Key]:
    return collections.Counter((part.split, label) for part in parts for label in part.labels)


@contextlib.contextmanager
def piled(parts: Sequence[Part], size: int, folder: Path) -> Iterator[Pile]:
    """Reads every image into a file in `folder`, which goes when the block or the process ends."""
    counts = count_labels(parts)
    total = counts.total()
    needed = 2 * total * 3 * size**2
    full = InputError(
        f"preparing {total:,} images of {size} px needs {needed / 1e9:.1f} GB free in {folder}. "
        "Make room, or choose another `data_dir`."
    )
    if needed > shutil.disk_usage(folder).free:
        raise full
    try:
        with tempfile.TemporaryFile(dir=folder) as scratch:
            pile = Pile(scratch, size, counts)
            with _bar("read", total) as bar:
                for part in parts:
                    pile.add(part, bar)
            yield pile
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise full from error
        raise


def _bar(title: str, total: int) -> tqdm:
    return tqdm(desc=title, total=total, unit="image", leave=False, delay=2, disable=None)
