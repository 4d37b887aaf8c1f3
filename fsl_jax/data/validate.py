"""Holds a copy's classes and counts against its benchmark's, and gives each class its split."""

import collections
from collections.abc import Iterable, Mapping, Sequence

from fsl_jax.data import cifar_names
from fsl_jax.data.benchmarks import BENCHMARKS, Benchmark
from fsl_jax.data.formats import Label, Part
from fsl_jax.data.labels import name_key
from fsl_jax.data.recognise import TIMM
from fsl_jax.data.store_writer import Key, Rows, count_labels
from fsl_jax.errors import InputError, some

_REMEDY = "docs/data.md lists the copies to get."


def check(benchmark: Benchmark, parts: Sequence[Part], where: str) -> bool:
    """Whether a copy is complete, by its labels alone. One that cannot be this data is refused."""
    counts = count_labels(parts)
    if benchmark.divides_classes:
        _check_division(benchmark, counts, where)
    elif counts and {split for split, _ in counts} != {"train", "test"}:
        raise InputError(
            f"{where} does not tell CIFAR-100's training images from its test images. Give an "
            "official archive, or a folder with the class folders under train/ and test/."
        )
    found: dict[str, collections.Counter[Label]] = {
        s: collections.Counter() for s in benchmark.most
    }
    for (split, label), home in _homes(benchmark, counts, where).items():
        found[home][label] += counts[split, label]

    sizes = {split: len(classes) for split, classes in found.items()}
    wanted = _sizes(benchmark)
    # Numbers do not say what a class is, so the sizes of the splits have to.
    twin = _other_benchmark(benchmark, sizes)
    numbered = not all(label in benchmark.classes[s] for s in found for label in found[s])
    if numbered and sizes != wanted and (twin or any(sizes[s] > wanted[s] for s in sizes)):
        raise InputError(
            f"{where} has {_slashed(sizes)} classes in its splits, and {benchmark.name} has "
            f"{_slashed(wanted)}. {twin or _REMEDY}"
        )
    if not all(sizes.values()) or (benchmark.parent == "cifar100" and sizes != wanted):
        missing = {c for s in found for c in benchmark.classes[s] if c not in found[s]}
        count = sum(wanted.values()) - sum(sizes.values()) if numbered else len(missing)
        raise InputError(
            f"{where} has no images for {count} of {benchmark.name}'s {len(benchmark.homes)} "
            f"classes{'' if numbered else f': {some(missing)}'}. {_REMEDY}"
        )
    for split, classes in found.items():
        ((label, count),) = classes.most_common(1)
        if count > benchmark.most[split]:
            timm = benchmark.name == "mini_imagenet" and count == 650
            raise InputError(
                f"{where} has {count} images of '{label}', but {benchmark.name}'s {split} split "
                f"has {benchmark.most[split]} at most. "
                + (TIMM if timm else "Does it hold two copies of the data?")
            )
    return sizes == wanted and {s: found[s].total() for s in found} == benchmark.images


def arrange(
    benchmark: Benchmark, classes: Mapping[Key, Rows], where: str
) -> dict[str, dict[str, Rows]]:
    """The rows of each split's classes, by name, for a copy that has passed `check`."""
    homes, splits = _homes(benchmark, classes, where), {}
    known = benchmark.homes
    for split, expected in benchmark.classes.items():
        own: dict[Label, Rows] = collections.defaultdict(list)
        for key, rows in classes.items():
            if homes[key] == split:
                own[key[1]] += rows
        names = _names(benchmark, expected, own)
        if strangers := {name for name in names.values() if name in known} - set(expected):
            raise InputError(
                f"{where} has {some(strangers)} in its {split} split, and {benchmark.name} does "
                f"not. {_REMEDY}"
            )
        splits[split] = {names[label]: rows for label, rows in own.items()}
        if len(splits[split]) < len(own):
            raise InputError(f"{where} holds the same images as two {split} classes. {_REMEDY}")
    if benchmark.divides_classes:
        _refuse_shared_images(splits, where)
    return splits


def _refuse_shared_images(splits: Mapping[str, Mapping[str, Rows]], where: str) -> None:
    """Only its images show that a class without a name is in two splits.

    The real sets hold a few images twice, so it takes a tenth of a class.
    """
    earlier: dict[bytes, str] = {}
    for split, classes in splits.items():
        for name, rows in classes.items():
            known = [earlier[digest] for digest, _ in rows if digest in earlier]
            if name.startswith("unnamed") and len(known) > len(rows) / 10:
                raise InputError(
                    f"{where} has a class in both {known[0]} and {split}: {len(known)} of its "
                    f"images are the same. Are its files from two benchmarks? {_REMEDY}"
                )
        earlier |= {digest: split for rows in classes.values() for digest, _ in rows}


def refuse_shared_classes(keys: Iterable[Key], where: str, remedy: str) -> None:
    """A class in two splits would make a score on known classes pass for a few-shot one."""
    homes: dict[str, str | None] = {}
    for split, label in keys:
        if isinstance(label, str) and (home := homes.setdefault(name_key(label), split)) != split:
            raise InputError(
                f"{where} has the class '{label}' in both {home} and {split}. {remedy}"
            )


def _check_division(benchmark: Benchmark, keys: Iterable[Key], where: str) -> None:
    # Folders such as FRN's 3_17 are numbered anew in each split.
    divided = [(s, label) for s, label in keys if s and any(map(str.isalpha, str(label)))]
    times = collections.Counter(label for _, label in divided)
    if benchmark.parent == "cifar100" and "val" not in dict(divided):
        return  # CIFAR-100's own train and test images, which are pooled.
    by_image = benchmark.name == "mini_imagenet" and min(times.values(), default=0) > 1
    refuse_shared_classes(divided, where, TIMM if by_image else "Keep it in one of them.")


def _homes(benchmark: Benchmark, keys: Iterable[Key], where: str) -> dict[Key, str]:
    known = benchmark.homes
    homes = {}
    for split, label in keys:
        home = known.get(str(label)) if benchmark.divides_classes else split
        # All of CIFAR-100 is in both of its benchmarks, so classes with names can be divided anew.
        if benchmark.parent == "ilsvrc" and split and home != split and _is_wordnet_id(label):
            raise InputError(
                f"{where} has {label} in its {split} split, and {benchmark.name} does not. "
                f"Is it another benchmark, or another division of this one? {_REMEDY}"
            )
        homes[split, label] = str(home or split)
    return homes


def _is_wordnet_id(label: Label) -> bool:
    return isinstance(label, str) and len(label) == 9 and label[0] == "n" and label[1:].isdigit()


def _names(
    benchmark: Benchmark, expected: list[str], own: Mapping[Label, Rows]
) -> dict[Label, str]:
    """A class without a name is called after its images, whatever number it came under."""
    least = {label: min(rows)[0] for label, rows in own.items() if label not in expected}
    found = cifar_names.name_classes(least, expected) if benchmark.parent == "cifar100" else None
    names = found or {label: f"unnamed {digest.hex()[:12]}" for label, digest in least.items()}
    return {label: names.get(label, str(label)) for label in own}


def _sizes(benchmark: Benchmark) -> dict[str, int]:
    return {split: len(names) for split, names in benchmark.classes.items()}


def _slashed(sizes: Mapping[str, int]) -> str:
    return " / ".join(map(str, sizes.values()))


def _other_benchmark(benchmark: Benchmark, sizes: Mapping[str, int]) -> str | None:
    for other in BENCHMARKS.values():
        if other.parent == benchmark.parent and _sizes(other) == sizes:
            return f"It looks like {other.name}: run `fsl-jax prepare {other.name}` on it."
    return None
