"""Works out which kind of copy of a benchmark a folder holds."""

from pathlib import Path
from typing import IO

from fsl_jax.data import cifar_names
from fsl_jax.data.benchmarks import Benchmark
from fsl_jax.data.formats import SPLITS, Copy, arrays, cifar_archive, ravi, tfds
from fsl_jax.data.formats.pictures import Picture, in_class_folders
from fsl_jax.data.formats.tree import Tree, find, walk
from fsl_jax.data.reading import Reader, as_parts
from fsl_jax.errors import InputError, some

TIMM = (
    "timm/mini-imagenet is not this benchmark: it divides each class's images, not the classes, "
    "and has others than Ravi's 600. docs/data.md lists the copies to get."
)


def recognise(
    benchmark: Benchmark,
    root: Path,
    tree: Tree,
    csv_dir: Path | None,
    scratch: IO[bytes],
    named: Path | None = None,
) -> Copy:
    """The copy in `root`, whose files are `tree`. The user may have `named` one of those."""
    if benchmark.parent == "cifar100" and (copy := cifar_archive.read(tree, scratch)):
        return copy
    hint = benchmark.name.removesuffix("_imagenet").replace("_", "")
    paths = arrays.find_files(tree, root, hint, named) if benchmark.divides_classes else {}
    if len(paths) == len(SPLITS):
        return arrays.read(paths, benchmark.classes, benchmark.size, scratch)

    records = tfds.find_folder(tree)
    pictures = tfds.list_pictures(records) if records else list(in_class_folders(tree))
    if pictures:
        form, pictures = _choose(benchmark, pictures, walk(csv_dir) if csv_dir else tree, csv_dir)
        form = "TFDS" if records and form == "image folders" else form
        reader = Reader.squashing(benchmark.size, exact=benchmark.parent == "cifar100")
        return Copy(form, as_parts(pictures, reader))
    if paths:
        absent = " or ".join(split for split in SPLITS if split not in paths)
        raise InputError(f"{min(paths.values())} has no {absent} file beside it. Put that there.")
    if benchmark.name == "mini_imagenet" and find(tree, ".parquet", ".arrow"):
        raise InputError(f"{root} holds Hugging Face's tables. {TIMM}")
    if packed := find(tree, ".tar", ".tar.gz", ".tgz", ".zip"):
        raise InputError(
            f"{root} holds only archives ({some(path.name for path in packed)}). "
            "Give one of them as the source, or unpack each into a folder of its name."
        )
    return Copy("nothing", [])


def _choose(
    benchmark: Benchmark, pictures: list[Picture], beside: Tree, csv_dir: Path | None
) -> tuple[str, list[Picture]]:
    """The form of a copy of single images, and those of them that the benchmark consists of."""
    homes = benchmark.homes
    if benchmark.parent == "cifar100":
        return "image folders", [picture for picture in pictures if picture.label in homes]

    mini = benchmark.name == "mini_imagenet"
    if mini and (lists := ravi.find_lists(beside)):
        return ravi.select(lists, pictures)
    if csv_dir:
        raise InputError(f"{csv_dir} does not hold Ravi's train.csv, val.csv and test.csv.")
    divided = [picture for picture in pictures if picture.split]
    original = [picture for picture in pictures if ravi.ILSVRC_NAME.fullmatch(picture.name)]
    # ILSVRC's own `train` holds every class, and the files of its `val` have other names.
    if original and all(picture.split in (None, "train") for picture in original):
        own = [picture._replace(split=None) for picture in original if picture.label in homes]
        if not mini:
            return "built from ILSVRC", own
        if divided or len(own) < len(original) or len(own) > sum(benchmark.images.values()):
            raise InputError(
                f"{original[0].folder} is part of ILSVRC, and it takes Ravi's lists to find "
                "miniImageNet in that. Give the folder of his three CSV files as `csv_dir`."
            )
    labels = {picture.label for picture in divided}
    if len(strays := labels & set(cifar_names.NAMES)) > len(labels) / 2:
        raise InputError(
            f"{divided[0].folder} is among classes of CIFAR-100 ({some(strays)}), "
            f"and {benchmark.name} is made of ILSVRC's. docs/data.md lists the copies to get."
        )
    return "image folders", divided or [picture for picture in pictures if picture.label in homes]
