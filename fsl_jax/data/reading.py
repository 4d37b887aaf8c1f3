"""The one way from images to a model's pixels, and what is noticed along it."""

import collections
import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fsl_jax.data.decoding import is_stack, open_any, open_rgb
from fsl_jax.data.formats import Part
from fsl_jax.data.formats.pictures import Picture
from fsl_jax.data.images import decode_each, squash
from fsl_jax.errors import InputError, log, some

Fit = Callable[[Image.Image], np.ndarray]

_FLAT = 2  # Grey levels that compression may add to an image of one grey.


class Seen(NamedTuple):
    """What is remembered of an image that was read."""

    name: str
    digest: bytes  # The SHA-256 of its pixels, as the first model gets them.
    blank: bool
    stack: bool


@dataclasses.dataclass
class Reader:
    """Decodes images and fits them to each model's input. It keeps their records, not pixels."""

    fits: Sequence[Fit]
    side: int | None = None  # If it is set, only squares of that size are taken.
    seen: list[Seen] = dataclasses.field(default_factory=list)
    errors: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def squashing(cls, size: int, *, exact: bool = False) -> "Reader":
        """For a store. If `exact`, an image of another size is refused and not resized."""
        return cls([functools.partial(squash, size=size)], size if exact else None)

    def read(self, images: Iterable[Any]) -> Iterator[list[np.ndarray] | str]:
        """For each picture, path, Pillow image or array: its pixels by fit, or why it has none."""
        for result in decode_each(self._decode, enumerate(images)):
            if isinstance(result, str):
                self.errors.append(result)
                yield result
            else:
                self.seen.append(result[0])
                yield result[1]

    def refuse_errors(self) -> None:
        """Names every image that could not be read, so that one run finds them all."""
        if len(self.errors) > 1:
            heading = f"{len(self.errors):,} images cannot be read:"
            raise InputError("\n  ".join([heading, *self.errors]))
        if self.errors:
            raise InputError(self.errors[0])

    def notes(self) -> list[str]:
        stacks = [each.name for each in self.seen if each.stack]
        return [f"Only the first page, frame or bands are used of: {some(stacks)}"] * bool(stacks)

    def check_labelled(self, labels: Sequence[Hashable]) -> list[str]:
        """Refuses labelled images that nothing can be learnt from. Gives notes on the others."""
        self.refuse_errors()
        blank = [each.name for each in self.seen if each.blank]
        if len(blank) == len(self.seen):
            raise InputError(
                f"the labelled images are all blank ({some(blank)}). Check how they were saved."
            )
        names: dict[bytes, dict[Hashable, str]] = collections.defaultdict(dict)
        repeats = []
        for each, label in zip(self.seen, labels, strict=True):
            if label in names[each.digest]:
                repeats.append(each.name)
            names[each.digest].setdefault(label, each.name)
        classes = len(set(labels))
        if all(len(own) == classes > 1 for own in names.values()):
            raise InputError(
                "the labelled images are all alike: every class holds the same ones "
                f"({some(each.name for each in self.seen)}). Give each class its own."
            )
        shared = [
            " = ".join(f"{name} ('{label}')" for label, name in own.items())
            for own in names.values()
            if len(own) > 1
        ]
        findings = {
            "Blank images": blank,
            "Copies of another image of their class, which count once in scores": repeats,
            "The same image is in several classes": shared,
        }
        return self.notes() + [f"{what}: {some(own)}" for what, own in findings.items() if own]

    def _decode(self, item: tuple[int, Any]) -> tuple[Seen, list[np.ndarray]] | str:
        number, image = item
        try:
            if isinstance(image, Picture):
                content = image.fetch() if image.fetch else None
                name, opened = image.path, open_rgb(image.path, content)
            else:
                named = isinstance(image, str | os.PathLike)
                name = os.fspath(image) if named else f"image {number}"
                opened = open_any(image, name)
        except InputError as error:
            return str(error)
        if self.side and opened.size != (self.side, self.side):
            size = f"{opened.width}×{opened.height}"
            return f"{name} is {size} px, not {self.side}×{self.side}. Replace it."
        pixels = [fit(opened) for fit in self.fits]
        digest, blank = hashlib.sha256(pixels[0].tobytes()).digest(), np.ptp(pixels[0]) <= _FLAT
        return Seen(name, digest, bool(blank), is_stack(opened)), pixels


def as_parts(pictures: Iterable[Picture], reader: Reader) -> list[Part]:
    """A part for each split, to be read in turn. The last refuses all unreadable images."""
    splits: dict[str | None, list[Picture]] = {}
    for picture in pictures:
        splits.setdefault(picture.split, []).append(picture)

    def images(own: list[Picture], last: bool) -> Iterator[np.ndarray]:
        for result in reader.read(own):
            yield np.empty(0, np.uint8) if isinstance(result, str) else result[0]
        if last:
            reader.refuse_errors()

    return [
        Part(split, [picture.label for picture in own], images(own, number == len(splits)))
        for number, (split, own) in enumerate(splits.items(), start=1)
    ]


def say(notes: Iterable[str]) -> None:
    """Tells the user how their input was understood."""
    for note in notes:
        log.info(note)
