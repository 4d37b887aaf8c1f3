"""What a whole copy of each named data set holds."""

import dataclasses

from fsl_jax.data import cifar_names, class_splits
from fsl_jax.data.formats import SPLITS, glyphs


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str
    parent: str  # What its images are taken from: "cifar100", "ilsvrc" or "typefaces".
    size: int
    classes: dict[str, list[str]]  # By split, like the next two.
    most: dict[str, int]  # The images of the largest class.
    images: dict[str, int]

    @property
    def homes(self) -> dict[str, str]:
        """Each class's split."""
        return {name: split for split, names in self.classes.items() for name in names}

    @property
    def divides_classes(self) -> bool:
        return self.classes["train"] != self.classes["test"]


def _even(
    name: str, parent: str, size: int, classes: dict[str, list[str]], *each: int
) -> Benchmark:
    most = dict(zip(classes, each, strict=True))
    images = {split: most[split] * len(classes[split]) for split in classes}
    return Benchmark(name, parent, size, classes, most, images)


_ALL = (
    _even("cifar_fs", "cifar100", 32, class_splits.CIFAR_FS, 600, 600, 600),
    _even("fc100", "cifar100", 32, class_splits.FC100, 600, 600, 600),
    _even(
        "cifar100", "cifar100", 32, dict.fromkeys(("train", "test"), cifar_names.NAMES), 500, 100
    ),
    _even("mini_imagenet", "ilsvrc", 84, class_splits.MINI_IMAGENET, 600, 600, 600),
    Benchmark(
        "tiered_imagenet",
        "ilsvrc",
        84,
        class_splits.TIERED_IMAGENET,
        dict.fromkeys(SPLITS, 1300),
        {"train": 448_695, "val": 124_261, "test": 206_209},
    ),
    _even("glyphs", "typefaces", glyphs.SIZE, glyphs.CLASSES, *[glyphs.IMAGES_PER_CLASS] * 3),
)
META_DATASET_SIZE, USER_DATA_SIZE = 128, 84
BENCHMARKS = {benchmark.name: benchmark for benchmark in _ALL}

# The classes and images of the splits that the papers train on, for planning without the data.
SIZES = {
    each.name: {s: (len(each.classes[s]), each.images[s]) for s in each.classes if s != "test"}
    for each in _ALL
    if each.parent != "typefaces"
} | {"meta_dataset": {"train": (712, 915_249)}}
