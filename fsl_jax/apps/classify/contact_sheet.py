"""A contact sheet of `classify`'s predictions."""

import bisect
import collections
from collections.abc import Sequence

from fsl_jax.apps import page
from fsl_jax.data.decoding import open_rgb
from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.images import decode_each
from fsl_jax.errors import InputError

_SHOWN = 2000  # The most predictions on a sheet.
_EXAMPLES = 5  # The most support images that are shown of a class.


class Sheet:
    """Collects predictions. Of a class with too many, it keeps the surest and the least sure."""

    def __init__(self, support: Sequence[LabelledImage]):
        self._examples: dict[str, list[str]] = {}
        for image in support:
            if len(paths := self._examples.setdefault(image.label, [])) < _EXAMPLES:
                paths.append(image.path)
        self._kept: dict[str, list[tuple[float, str]]] = collections.defaultdict(list)
        self._counts, self._unreadable = collections.Counter[str](), list[str]()
        self._most_per_class = min(max(_SHOWN // len(self._examples), 2), 100)

    def add(self, path: str, label: str, probability: float) -> None:
        self._counts[label] += 1
        bisect.insort(kept := self._kept[label], (-probability, path))
        if len(kept) > self._most_per_class:
            del kept[self._most_per_class // 2]

    def add_unreadable(self, path: str) -> None:
        self._unreadable.append(path)

    def html(self) -> bytes:
        paths = [path for examples in self._examples.values() for path in examples]
        paths += [path for kept in self._kept.values() for _, path in kept]
        return page.render(
            "contact_sheet.html",
            urls=dict(zip(paths, decode_each(_thumbnail, paths), strict=True)),
            examples=self._examples,
            kept=self._kept,
            counts=self._counts,
            unreadable=self._unreadable,
            most_listed=_SHOWN,
        )


def _thumbnail(path: str) -> str | None:
    try:
        return page.thumbnail(open_rgb(path))
    except InputError:  # The file has gone since it was classified.
        return None
