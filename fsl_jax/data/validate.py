"""Compares a copy's classes and counts with its benchmark's, and gives each class its split."""

import collections
import re
from collections.abc import Collection, Mapping

from fsl_jax.data import cifar_names
from fsl_jax.data.benchmarks import BENCHMARKS, Benchmark
from fsl_jax.data.formats import Label, SourceClass, SourceData
from fsl_jax.data.labels import refuse_shared_classes
from fsl_jax.data.store_writer import Rows
from fsl_jax.errors import InputError, some

SEE_DOCS = "docs/data.md lists the copies to get."
NOT_TIMM = (
    "timm/mini-imagenet is not this benchmark: it divides each class's images, not the classes, "
    f"and has others than Ravi's 600. {SEE_DOCS}"
)


def check_labels(benchmark: Benchmark, source: SourceData, where: str) -> bool:
    """Refuses a copy whose labels cannot be the benchmark's. Returns whether it is complete."""
    counts = collections.Counter(source.classes)
    _check_division(benchmark, counts, where)
    found = {split: collections.Counter[Label]() for split in benchmark.classes}
    for key, count in counts.items():
        found[_split_of(benchmark, key, where)][key[1]] += count

    sizes = {split: len(classes) for split, classes in found.items()}
    expected = benchmark.class_counts
    # Numbers do not say which classes a copy has, so only the sizes of its splits can be checked.
    numbered = not all(label in benchmark.classes[s] for s in found for label in found[s])
    if numbered and sizes != expected:
        hint = _suggest_benchmark(benchmark, sizes)
        if hint or any(sizes[split] > expected[split] for split in sizes):
            has, wanted = (" / ".join(map(str, each.values())) for each in (sizes, expected))
            raise InputError(
                f"{where} has {has} classes in its splits, and {benchmark.name} has {wanted}. "
                f"{hint or SEE_DOCS}"
            )
    if not all(sizes.values()) or (benchmark.images_from == "cifar100" and sizes != expected):
        missing = {name for s in found for name in benchmark.classes[s] if name not in found[s]}
        count = sum(expected.values()) - sum(sizes.values()) if numbered else len(missing)
        names = "" if numbered else f": {some(missing)}"
        raise InputError(
            f"{where} has no images for {count} of {benchmark.name}'s "
            f"{len(benchmark.split_of_class)} classes{names}. {SEE_DOCS}"
        )
    for split, classes in found.items():
        ((label, count),) = classes.most_common(1)
        if count > benchmark.largest_class[split]:
            like_timm = benchmark.name == "mini_imagenet" and count == 650
            raise InputError(
                f"{where} has {count} images of '{label}', but {benchmark.name}'s {split} split "
                f"has {benchmark.largest_class[split]} at most. "
                + (NOT_TIMM if like_timm else "Does it hold two copies of the data?")
            )
    return sizes == expected and {s: found[s].total() for s in found} == benchmark.images


def assign_splits(
    benchmark: Benchmark, classes: Mapping[SourceClass, Rows], where: str
) -> dict[str, dict[str, Rows]]:
    """The rows of each class, by its split and its name, for a copy that passed `check_labels`."""
    by_label: dict[str, dict[Label, Rows]] = {split: {} for split in benchmark.classes}
    for key, rows in classes.items():
        by_label[_split_of(benchmark, key, where)].setdefault(key[1], []).extend(rows)
    splits = {}
    for split, expected in benchmark.classes.items():
        names = _name_classes(benchmark, expected, by_label[split])
        if misplaced := (benchmark.split_of_class.keys() & names.values()) - set(expected):
            raise InputError(
                f"{where} has {some(misplaced)} in its {split} split, and {benchmark.name} does "
                f"not. {SEE_DOCS}"
            )
        splits[split] = {names[label]: rows for label, rows in by_label[split].items()}
        if len(splits[split]) < len(names):
            raise InputError(f"{where} holds the same images as two {split} classes. {SEE_DOCS}")
    if benchmark.is_few_shot:
        _refuse_shared_images(splits, where)
    return splits


def _refuse_shared_images(splits: Mapping[str, Mapping[str, Rows]], where: str) -> None:
    """Refuses a class without a name that is in two splits, which only its images can show.

    The real data sets hold a few images twice, so over a tenth of the class must be shared.
    """
    split_of_image: dict[bytes, str] = {}
    for split, classes in splits.items():
        for name, rows in classes.items():
            shared = [split_of_image[digest] for digest, _ in rows if digest in split_of_image]
            if name.startswith("unnamed") and len(shared) > len(rows) / 10:
                raise InputError(
                    f"{where} has a class in both {shared[0]} and {split}: {len(shared)} of its "
                    f"images are the same. Are its files from two benchmarks? {SEE_DOCS}"
                )
        split_of_image |= {digest: split for rows in classes.values() for digest, _ in rows}


def _check_division(benchmark: Benchmark, classes: Collection[SourceClass], where: str) -> None:
    """Checks that the copy is divided by class, or for plain CIFAR-100 by image."""
    if not benchmark.is_few_shot:
        if classes and {split for split, _ in classes} != {"train", "test"}:
            raise InputError(
                f"{where} does not tell CIFAR-100's training images from its test images. Give an "
                "official archive, or a folder with the class folders under train/ and test/."
            )
        return
    # Labels without a letter, such as FRN's 3_17, are numbered anew in each split.
    named = [(s, label) for s, label in classes if s and any(map(str.isalpha, str(label)))]
    if benchmark.images_from == "cifar100" and "val" not in dict(named):
        return  # These are CIFAR-100's own train and test images, which are pooled.
    splits_per_class = collections.Counter(label for _, label in named).values()
    like_timm = benchmark.name == "mini_imagenet" and min(splits_per_class, default=0) > 1
    refuse_shared_classes(named, where, NOT_TIMM if like_timm else "Keep it in one of them.")


def _split_of(benchmark: Benchmark, source_class: SourceClass, where: str) -> str:
    """The benchmark's split for a class that it names, and the copy's split for any other."""
    given, label = source_class
    official = benchmark.split_of_class.get(str(label)) if benchmark.is_few_shot else given
    # Each CIFAR benchmark has all 100 classes, so a copy of one can be divided anew for the other.
    # The ImageNet benchmarks have different classes, and cannot.
    is_wordnet_id = re.fullmatch(r"n\d{8}", str(label))
    if benchmark.images_from == "ilsvrc" and is_wordnet_id and given and given != official:
        raise InputError(
            f"{where} has {label} in its {given} split, and {benchmark.name} does not. "
            f"Is it another benchmark, or another division of this one? {SEE_DOCS}"
        )
    return str(official or given)


def _name_classes(
    benchmark: Benchmark, expected: list[str], classes: Mapping[Label, Rows]
) -> dict[Label, str]:
    """A class without a name is named after its images, so that its number does not matter."""
    hashes = {label: min(rows)[0] for label, rows in classes.items() if label not in expected}
    names = {label: f"unnamed {digest.hex()[:12]}" for label, digest in hashes.items()}
    if benchmark.images_from == "cifar100":
        names = cifar_names.name_classes(hashes, expected) or names
    return {label: names.get(label, str(label)) for label in classes}


def _suggest_benchmark(benchmark: Benchmark, class_counts: Mapping[str, int]) -> str | None:
    for other in BENCHMARKS.values():
        if other.images_from == benchmark.images_from and other.class_counts == class_counts:
            return f"It looks like {other.name}: run `fsl-jax prepare {other.name}` on it."
    return None
