"""A contact sheet of `classify`'s predictions."""

import bisect
import collections
from collections.abc import Iterator, Sequence
from pathlib import Path

from fsl_jax.apps import page
from fsl_jax.apps.page import Html, tag
from fsl_jax.data.decoding import open_rgb
from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.images import decode_each
from fsl_jax.errors import InputError

_SHOWN, _GIVEN = 2000, 5  # Predictions in all, and support images of each class.


class Sheet:
    """Of a class that has more than its share, it keeps the surest and the least sure."""

    def __init__(self, support: Sequence[LabelledImage]):
        self._given: dict[str, list[str]] = collections.defaultdict(list)
        for picture in support:
            self._given[picture.label].append(picture.path)
        self._kept: dict[str, list[tuple[float, str]]] = collections.defaultdict(list)
        self._counts, self._unreadable = collections.Counter[str](), list[str]()
        self._most = min(max(_SHOWN // len(self._given), 2), 100)

    def add(self, path: str, label: str, probability: float) -> None:
        self._counts[label] += 1
        bisect.insort(kept := self._kept[label], (-probability, path))
        if len(kept) > self._most:
            del kept[self._most // 2]

    def add_unreadable(self, path: str) -> None:
        self._unreadable.append(path)

    def html(self) -> bytes:
        return page.document("Predictions", self._parts())

    def _parts(self) -> Iterator[Html]:
        yield tag("p", "Your own examples are framed. The predictions follow, the surest first.")
        for label, given in sorted(self._given.items()):
            count, kept = self._counts[label], self._kept[label]
            yield tag("h2", f"{label} ({count:,})")
            if count > len(kept):
                yield tag("p", f"The {len(kept)} shown are the surest and the least sure.")
            shown = [(path, None) for path in given[:_GIVEN]] + [(path, -p) for p, path in kept]
            yield page.row(decode_each(_thumbnail, shown))
        if self._unreadable:
            yield tag("h2", f"Unreadable ({len(self._unreadable):,})")
            yield tag("ul", *(tag("li", path) for path in self._unreadable[:_SHOWN]))


def _thumbnail(item: tuple[str, float | None]) -> Html:
    path, probability = item
    try:
        image = open_rgb(path)
    except InputError:  # It has gone since it was classified.
        return tag("figure", Path(path).name)
    if probability is None:
        return page.thumbnail(image, "example", Path(path).name, class_="given")
    return page.thumbnail(image, f"{probability:.0%}", Path(path).name)
