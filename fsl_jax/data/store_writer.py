"""Sorts a source's images into a store through a scratch file, so that few are ever in memory.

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
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from fsl_jax.data.formats import SourceClass, SourceData, progress_bar
from fsl_jax.data.store import commit, staging_folder
from fsl_jax.errors import InputError

Rows = list[tuple[bytes, int]]  # Each image's SHA-256, and its row in the scratch file.


class StoreWriter:
    """Holds a source's images in a scratch file, while the caller names and divides `classes`."""

    def __init__(self, source: SourceData, size: int, scratch: IO[bytes]):
        self._scratch, self._size, self._row_bytes = scratch, size, 3 * size**2
        counts = collections.Counter(source.classes)
        self.classes: dict[SourceClass, Rows] = {key: [] for key in counts}
        # The images of a class are put together, so that a hard disk never has far to seek.
        starts = dict(zip(counts, itertools.accumulate([0, *counts.values()]), strict=False))
        with progress_bar(source.classes, "read", unit="image") as keys:
            for key, image in zip(keys, source.images, strict=True):
                pixels, row = image.tobytes(), starts[key] + len(self.classes[key])
                self.classes[key].append((hashlib.sha256(pixels).digest(), row))
                scratch.seek(row * self._row_bytes)
                scratch.write(pixels)

    def write(
        self,
        folder: Path,
        splits: Mapping[str, Mapping[str, Rows]],
        *,
        replace: bool = False,
        **description: Any,
    ) -> None:
        """Writes a store. `splits` has the rows of each class, by its split and its name."""
        counts, contents = {}, {}
        with staging_folder(folder) as staged:
            for split, classes in splits.items():
                counts[split] = {name: len(classes[name]) for name in sorted(classes)}
                rows = [row for name in sorted(classes) for _, row in sorted(classes[name])]
                shape, digest = (len(rows), self._size, self._size, 3), hashlib.sha256()
                with (staged / f"{split}.npy").open("wb") as file:
                    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                    for row in progress_bar(rows, f"store {split}", unit="image"):
                        self._scratch.seek(row * self._row_bytes)
                        file.write(pixels := self._scratch.read(self._row_bytes))
                        digest.update(pixels)
                contents[split] = [counts[split], shape, digest.hexdigest()]
            commit(staged, contents, description | {"splits": counts}, replace=replace)


@contextlib.contextmanager
def store_writer(source: SourceData, size: int, folder: Path) -> Iterator[StoreWriter]:
    """Reads every image into a file in `folder`, which lasts until the block or process ends."""
    count = len(source.classes)
    needed = 2 * count * 3 * size**2  # The scratch file and the store both hold every image.
    no_room = InputError(
        f"preparing {count:,} images of {size} px needs {needed / 1e9:.1f} GB free in {folder}. "
        "Make room, or choose another `data_dir`."
    )
    if needed > shutil.disk_usage(folder).free:
        raise no_room
    try:
        with tempfile.TemporaryFile(dir=folder) as scratch:
            yield StoreWriter(source, size, scratch)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise no_room from error
        raise
