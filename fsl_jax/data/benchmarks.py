"""The image size of each named data set, and the classes and images that a complete copy has.

The configs import this module, so it must not import anything slow.
"""

import dataclasses
import functools

from fsl_jax.data import class_splits

# These two are only defaults, because such images are resized to whatever the config asks for.
META_DATASET_SIZE = 128
USER_DATA_SIZE = 84
PRETRAINED_SIZE = 224  # Pretrained models are fine-tuned at this size.


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str
    images_from: str  # "cifar100", "ilsvrc" or "typefaces".
    size: int  # The side of its square images, in pixels.
    classes: dict[str, list[str]]  # The names of each split's classes.
    largest_class: dict[str, int]  # The number of images in each split's largest class.
    images: dict[str, int]  # The number of images in each split.

    @functools.cached_property
    def split_of_class(self) -> dict[str, str]:
        return {name: split for split, names in self.classes.items() for name in names}

    @property
    def class_counts(self) -> dict[str, int]:
        return {split: len(names) for split, names in self.classes.items()}

    @property
    def is_few_shot(self) -> bool:
        """Whether its splits have different classes. Only plain CIFAR-100's do not."""
        return self.classes["train"] != self.classes["test"]


def _balanced(
    name: str, images_from: str, size: int, classes: dict[str, list[str]], *per_class: int
) -> Benchmark:
    """A benchmark in which all classes of a split have equally many images."""
    largest_class = dict(zip(classes, per_class, strict=True))
    images = {split: largest_class[split] * len(classes[split]) for split in classes}
    return Benchmark(name, images_from, size, classes, largest_class, images)


_ALL = (
    _balanced("cifar_fs", "cifar100", 32, class_splits.CIFAR_FS, 600, 600, 600),
    _balanced("fc100", "cifar100", 32, class_splits.FC100, 600, 600, 600),
    _balanced("cifar100", "cifar100", 32, class_splits.CIFAR100, 500, 100),
    _balanced("mini_imagenet", "ilsvrc", 84, class_splits.MINI_IMAGENET, 600, 600, 600),
    Benchmark(
        "tiered_imagenet",
        "ilsvrc",
        84,
        class_splits.TIERED_IMAGENET,
        largest_class={"train": 1300, "val": 1300, "test": 1300},
        images={"train": 448_695, "val": 124_261, "test": 206_209},
    ),
    _balanced("glyphs", "typefaces", 16, class_splits.GLYPHS, 100, 100, 100),
)
BENCHMARKS = {benchmark.name: benchmark for benchmark in _ALL}

# The numbers of classes and images in the splits that the papers train on. With them, a run can be
# planned before its data has been prepared.
SIZES = {
    each.name: {s: (len(each.classes[s]), each.images[s]) for s in each.classes if s != "test"}
    for each in _ALL
    if each.name != "glyphs"
} | {"meta_dataset": {"train": (712, 915_249)}}
