"""The user's own images: a folder per class, or `train`, `val` and `test` folders of those."""

import unicodedata
from collections.abc import Collection
from pathlib import Path

from fsl_jax.data.formats import split_named, words_in
from fsl_jax.data.formats.pictures import LabelledImage, in_folder
from fsl_jax.data.formats.tree import Tree
from fsl_jax.errors import InputError, log, some

# For each folder that holds images, the names of the folders that lead to it from the root.
Routes = dict[Path, tuple[str, ...]]

_FEW_SHOT_SPLITS = {"base": "train", "novel": "test"}
# Words that make a name look like a split's. Such names are refused, and never taken for splits.
_TRAIN = {"train", "training"}
_TRAIN_WORDS = _TRAIN | {"background", "support"}
_OTHER_WORDS = {"val", "valid", "validation", "test", "testing", "eval", "evaluation"}
_OTHER_WORDS |= {"dev", "holdout", "query", "pred"}
_FILLERS = {"data", "dataset", "set", "split", "images", "image", "imgs", "img", "photos"}
_SET_DEPTH = "set `class_depth` to {} (in a config, `data.class_depth`)"


def list_pictures(tree: Tree, root: Path, class_depth: int | None) -> list[LabelledImage]:
    """The images of the classes. It tells the user what it merges or leaves out."""
    with_images = {folder for folder, names in tree.items() if in_folder(folder, names, None, "")}
    if not with_images - {root}:
        raise InputError(f"{root} has no images in folders. {how_to_label(root)}")
    routes = _unwrap({folder: folder.relative_to(root).parts for folder in with_images - {root}})
    splits = _find_splits(routes)
    if not splits and class_depth != 1:
        _refuse_unclear_splits(routes, root)
    routes_in_split = {top: _routes_below(top, routes) for top in splits}

    depth, pictures, left_out, merged = class_depth or 1, [], [], set()
    for folder, names in tree.items():
        split, route = None, routes.get(folder, ())
        if splits and route:
            split = splits.get(route[0])
            route = routes_in_split[route[0]][folder] if split else ()
        found = in_folder(folder, names, split, "/".join(route[:depth])) if route else []
        if len(route) > depth:
            merged.add(unicodedata.normalize("NFC", "/".join(route[: depth + 1])))
        pictures += found
        left_out += [folder / name for name in set(names) - {picture.name for picture in found}]
    in_use = {parent for folder in with_images for parent in (folder, *folder.parents)}
    left_out += [folder for folder, names in tree.items() if not names and folder not in in_use]
    if not pictures:
        raise InputError(f"{root} has splits without folders for classes. {how_to_label(root)}")
    if merged:
        log.info(
            f"Subfolders were merged into the class above them: {some(merged)}. To make each of "
            f"these {len(merged):,} a class, {_SET_DEPTH.format(depth + 1)}."
        )
    if left_out:
        names = [str(path.relative_to(root)) for path in left_out]
        log.info(f"Left out of {root}, as not images of a class: {some(names)}")
    return pictures


def how_to_label(root: Path) -> str:
    """Advice for the user whose folder has no classes."""
    found = (path for pattern in ("*", "*/*") for path in root.glob(pattern + ".[cCtT][sS][vV]"))
    if lists := [str(path) for path in found if not path.name.startswith(".")]:
        return f"If its labels are in {some(lists)}, give that file in place of the folder."
    return (
        "Give it a folder for each class, as in cats/1.jpg and dogs/1.jpg, "
        "or give a CSV file with the columns image and label."
    )


def _unwrap(routes: Routes) -> Routes:
    """Skips top folders that hold only one other folder, as unpacking an archive often leaves."""
    while len(tops := {route[0] for route in routes.values()}) == 1 and not split_named(*tops):
        if min(map(len, routes.values())) == 1:
            break
        routes = {folder: route[1:] for folder, route in routes.items()}
    return routes


def _routes_below(split: str, routes: Routes) -> Routes:
    """The routes from a split's folder on, skipping wrappers like train/train or train/images."""
    inner = {folder: route[1:] for folder, route in routes.items() if route[0] == split}
    wrappers = {split.lower(), *_FILLERS}
    while len(tops := {route[0] for route in inner.values() if route}) == 1:
        if min(tops).lower() not in wrappers or max(map(len, inner.values())) == 1:
            break
        inner = {folder: route[1:] for folder, route in inner.items()}
    return inner


def _find_splits(routes: Routes) -> dict[str, str]:
    """The split of each top folder that has exactly a split's name, unless those are classes."""
    tops = {route[0] for route in routes.values()}
    nested = {route[0] for route in routes.values() if len(route) > 1}
    named = {top: split_named(top) or _FEW_SHOT_SPLITS.get(top.lower()) for top in nested}
    splits = {top: split for top, split in named.items() if split}
    # A single such name may be a class, as "train" is among vehicles. It is a split only if every
    # other folder is a split without classes, or is named after it, as train_masks is.
    stems = {top.lower() for top in splits}
    anywhere = stems & _TRAIN  # Other stems must come first: "not valid" is a class.
    companions = {
        top
        for top in tops
        if split_named(top) or stems & set(words_in(top)[:1]) or anywhere & set(words_in(top))
    }
    return splits if len(set(splits.values())) > 1 or companions == tops else {}


def _refuse_unclear_splits(routes: Routes, root: Path) -> None:
    """Names such as seg_train and eval, or a flat train and test, must not become classes."""
    tops = {route[0] for route in routes.values()}
    nested = {route[0] for route in routes.values() if len(route) > 1}
    suspects = _like_splits(tops)
    for top in nested:
        # A training folder with subfolders is suspect if it stands beside a test folder, beside a
        # folder without subfolders, or beside just one other folder.
        others, words = tops - {top}, set(words_in(top)) - _FILLERS
        held_out = any(_OTHER_WORDS & set(words_in(other)) for other in others)
        alone = words <= _TRAIN and (len(others) == 1 or others - nested)
        if words & _TRAIN and (held_out or alone):
            suspects = tops
    if 2 * len(suspects) < len(tops) or len(suspects) < 2:
        return
    advice = "Rename them to train, val and test, or give the one that holds the classes."
    raise InputError(
        f"the folders {some(suspects)} in {root} look like splits, not classes. "
        f"{advice if suspects & nested else how_to_label(root)} "
        f"If they are the classes, {_SET_DEPTH.format(1)}."
    )


def _like_splits(tops: Collection[str]) -> set[str]:
    """The names that hold a split's word, provided that two of them differ in little else.

    So "positive test" and "negative test" are classes, and so are "valid" and "invalid".
    """
    split_words = _TRAIN_WORDS | _OTHER_WORDS
    words = {top: set(words_in(top)) for top in tops if split_words & set(words_in(top))}
    other_words = {top: words[top] - split_words - _FILLERS for top in words}
    related = any(
        words[one] & split_words != words[other] & split_words
        and other_words[one] == other_words[other]
        and (words[one] & _TRAIN_WORDS or (split_named(one) and split_named(other)))
        for one in words
        for other in words
    )
    companions = len(words) == len(tops) and any(split_named(top) == "train" for top in tops)
    return set(words) if related or companions else set()
