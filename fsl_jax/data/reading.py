"""Decodes images for a store or a model, and notices those that are unreadable, blank or copies."""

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
from fsl_jax.data.formats import SourceData
from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.images import decode_each, squash
from fsl_jax.errors import InputError, log, some

_BLANK = 2  # The range of values that compression may give an image of a single grey.


class ImageRecord(NamedTuple):
    """What is remembered of an image that was read."""

    name: str
    digest: bytes  # The SHA-256 of its pixels, as the first model gets them.
    blank: bool
    stack: bool  # Whether its file has further pages, frames or bands.


@dataclasses.dataclass
class ImageReader:
    """Decodes images and fits them to each model's input. It keeps no pixels."""

    fits: Sequence[Callable[[Image.Image], np.ndarray]]  # One for each model.
    side: int | None = None  # If it is set, only squares of that size are taken.
    enough: int | None = None  # If it is set, a JPEG may be decoded at a scale down to this side.
    seen: list[ImageRecord] = dataclasses.field(default_factory=list)
    errors: list[str] = dataclasses.field(default_factory=list)

    def read(self, images: Iterable[Any]) -> Iterator[list[np.ndarray] | str]:
        """For each picture, path, Pillow image or array, yields each fit's pixels or an error."""
        for result in decode_each(self.decode, enumerate(images)):
            self.note(result if isinstance(result, str) else result[0])
            yield result if isinstance(result, str) else result[1]

    def note(self, outcome: ImageRecord | str) -> None:
        """Remembers the next image, or the error in its place."""
        if isinstance(outcome, str):
            self.errors.append(outcome)
        else:
            self.seen.append(outcome)

    def refuse_errors(self) -> None:
        """Names every image that could not be read, so that one run finds them all."""
        if len(self.errors) > 1:
            heading = f"{len(self.errors):,} images cannot be read:"
            raise InputError("\n  ".join([heading, *self.errors]))
        if self.errors:
            raise InputError(self.errors[0])

    def notes(self) -> list[str]:
        stacks = [each.name for each in self.seen if each.stack]
        note = f"Only the first page, frame or bands are used of: {some(stacks)}"
        return [note] if stacks else []

    def check_labelled(self, labels: Sequence[Hashable]) -> list[str]:
        """Refuses labelled images that nothing can be learnt from. Otherwise returns notes."""
        self.refuse_errors()
        blank = [each.name for each in self.seen if each.blank]
        if len(blank) == len(self.seen):
            raise InputError(
                f"the labelled images are all blank ({some(blank)}). Check how they were saved."
            )
        # For each distinct image, the name under which it first appears in each class.
        appearances: dict[bytes, dict[Hashable, str]] = collections.defaultdict(dict)
        repeats = []
        for each, label in zip(self.seen, labels, strict=True):
            if label in appearances[each.digest]:
                repeats.append(each.name)
            appearances[each.digest].setdefault(label, each.name)
        class_count = len(set(labels))
        if all(len(names) == class_count > 1 for names in appearances.values()):
            raise InputError(
                "the labelled images are all alike: every class holds the same ones "
                f"({some(each.name for each in self.seen)}). Give each class its own."
            )
        shared = [
            " = ".join(f"{name} ('{label}')" for label, name in names.items())
            for names in appearances.values()
            if len(names) > 1
        ]
        found = {
            "Blank images": blank,
            "Copies of another image of their class, which count once in scores": repeats,
            "The same image is in several classes": shared,
        }
        return self.notes() + [f"{what}: {some(names)}" for what, names in found.items() if names]

    def decode(self, item: tuple[int, Any]) -> tuple[ImageRecord, list[np.ndarray]] | str:
        """Reads an image that comes with its place in the list. It remembers nothing."""
        number, image = item
        try:
            if isinstance(image, LabelledImage):
                content = image.fetch() if image.fetch else None
                name, opened = image.path, open_rgb(image.path, content, self.enough)
            else:
                named = isinstance(image, str | os.PathLike)
                name = os.fspath(image) if named else f"image {number}"
                opened = open_any(image, name, self.enough)
        except InputError as error:
            return str(error)
        if self.side and opened.size != (self.side, self.side):
            size = f"{opened.width}×{opened.height}"
            return f"{name} is {size} px, not {self.side}×{self.side}. Replace it."
        pixels = [fit(opened) for fit in self.fits]
        digest, blank = hashlib.sha256(pixels[0].tobytes()).digest(), np.ptp(pixels[0]) <= _BLANK
        return ImageRecord(name, digest, bool(blank), is_stack(opened)), pixels


def read_pictures(
    form: str, pictures: Sequence[LabelledImage], size: int, *, resize: bool = True
) -> tuple[SourceData, ImageReader]:
    """Pictures as the source of a store, and the reader that will decode them.

    Without `resize`, an image of another size is an error. Errors are raised after the last image.
    """
    reader = ImageReader([functools.partial(squash, size=size)], side=None if resize else size)

    def images() -> Iterator[np.ndarray]:
        for result in reader.read(pictures):
            yield np.empty(0, np.uint8) if isinstance(result, str) else result[0]
        reader.refuse_errors()

    return SourceData(form, [(each.split, each.label) for each in pictures], images()), reader


def say(notes: Iterable[str]) -> None:
    """Tells the user how their input was understood."""
    for note in notes:
        log.info(note)
