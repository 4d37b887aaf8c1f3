"""miniImageNet and tieredImageNet, from a fabricated copy in each form."""

import dataclasses
import functools
import gzip
import hashlib
import pickle
import shutil

import fabricate as make
import numpy as np
import pytest
from fabricate import copy_of, save
from helpers import SHARED
from PIL import Image

from fsl_jax import InputError, prepare
from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.data.formats import ravi
from fsl_jax.data.formats.pictures import LabelledImage

MINI, TIERED = "mini_imagenet", "tiered_imagenet"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "copy").mkdir()
    return tmp_path / "copy"


def assert_holds(store, copy, named=True):
    for name, examples in copy.items():
        split, expected = store.split(name), {}
        for label, image in examples:
            expected.setdefault(label, []).append(image.tobytes())
        for images in expected.values():
            images.sort(key=lambda image: hashlib.sha256(image).digest())
        stored = [[x.tobytes() for x in xs] for xs in np.split(split.images, split.starts[1:])]
        assert sorted(stored) == sorted(expected.values())
        assert (dict(zip(split.classes, stored, strict=True)) == expected) == named


def protocol(number):
    return functools.partial(pickle.dumps, protocol=number)


def packed(write, kind):
    return lambda folder, copy: shutil.make_archive(folder.parent / "a", kind, write(folder, copy))


def frn_name(name):
    """FRN's folders have numbers for names, and those start again in each split."""
    (place,) = (names.index(name) for names in make.CLASSES[TIERED].values() if name in names)
    return f"0_{place}"


def mini_ilsvrc(folder, copy):
    return make.ilsvrc_folder(folder, make.ilsvrc_files(make.ravi_lists(folder, copy)))


def tiered_files(copy):
    examples = [example for split in copy.values() for example in split]
    files = [(c, f"{c}_{n}.JPEG", make.encode(image)) for n, (c, image) in enumerate(examples)]
    return [*files, ("n00000001", "n00000001_1.JPEG", b"not of this benchmark")]


def imagenet2012(folder, files):
    names = sorted({name for name, *_ in files})
    train = [(names.index(name), file, content) for name, file, content in files]
    val = [(label, f"ILSVRC2012_val_{n:08}.JPEG", c) for n, (label, _, c) in enumerate(train)]
    make.tfds_folder(folder, "imagenet2012", {"train": train[::-1], "validation": val}, names)
    return folder


def mini_tfds(folder, copy):
    return imagenet2012(folder, list(make.ilsvrc_files(make.ravi_lists(folder, copy))))


@pytest.mark.parametrize(
    ("name", "write", "form", "named"),
    [
        (MINI, make.rfs_pickles, "RFS pickles", True),
        *(
            (MINI, functools.partial(make.rfs_pickles, dumps=protocol(n)), "RFS pickles", True)
            for n in (0, 2, 3, 4, 5)
        ),
        (MINI, functools.partial(make.rfs_pickles, named=False), "RFS pickles", False),
        (MINI, make.ren_cache, "Ren's cache", True),
        (MINI, packed(make.ren_cache, "gztar"), "Ren's cache", True),
        (
            MINI,
            lambda f, c: max(make.ren_cache(make.tadam_npz(f, c), c).iterdir()),
            "Ren's cache",
            True,
        ),
        (MINI, make.tadam_npz, "TADAM npz", False),
        (MINI, make.ravi_images, "Ravi's images", True),
        (MINI, packed(make.ravi_images, "zip"), "Ravi's images", True),
        (MINI, make.split_folders, "image folders", True),
        (MINI, mini_ilsvrc, "built from ILSVRC", True),
        (MINI, mini_tfds, "built from ILSVRC", True),
        (TIERED, make.tiered_npz, "npz", False),
        (TIERED, make.tiered_pngs, "PNG pickles", True),
        (TIERED, functools.partial(make.tiered_pngs, dumps=protocol(5)), "PNG pickles", True),
        (TIERED, make.split_folders, "image folders", True),
        (TIERED, functools.partial(make.split_folders, rename=frn_name), "image folders", False),
        (TIERED, lambda f, c: make.ilsvrc_folder(f, tiered_files(c)), "built from ILSVRC", True),
        (TIERED, lambda f, c: imagenet2012(f, tiered_files(c)), "built from ILSVRC", True),
    ],
)
def test_each_form_gives_back_its_images(name, write, form, named, folder):
    store = prepare(name, write(folder, copy := copy_of(name)))
    assert_holds(store, copy, named)
    assert (store.form, store.complete) == (form, False)
    assert [path.name for path in store.folder.parent.iterdir()] == [name]  # No scratch is left.


def test_numbers_and_the_order_of_rows_do_not_reach_the_fingerprint(folder, tmp_path):
    copy = copy_of(MINI)
    one = prepare(MINI, make.rfs_pickles(tmp_path / "one", copy, named=False))
    other = make.tadam_npz(folder, {split: examples[::-1] for split, examples in copy.items()})
    assert prepare(MINI, other).fingerprint == one.fingerprint


def test_npz_files_beside_rens_labels_are_bgr_too(folder):
    make.tiered_pngs(make.tiered_npz(folder, copy := copy_of(TIERED)), copy)
    for path in folder.glob("*_png.pkl"):
        path.unlink()
    assert_holds(prepare(TIERED, folder), copy)


def test_a_copy_is_complete_only_with_every_image(folder, tmp_path, monkeypatch):
    classes = {split: names[:3] for split, names in BENCHMARKS[MINI].classes.items()}
    tiny = dataclasses.replace(BENCHMARKS[MINI], classes=classes, images=dict.fromkeys(classes, 6))
    monkeypatch.setitem(BENCHMARKS, MINI, tiny)
    assert prepare(MINI, make.split_folders(folder, copy_of(MINI))).complete
    next(folder.glob("val/*/*")).unlink()
    assert not prepare(MINI, folder, data_dir=tmp_path / "other").complete


def test_larger_images_are_squashed(folder):
    make.split_folders(folder, copy_of(MINI, classes=1, per_class=1))
    halves = np.zeros((100, 300, 3), np.uint8)
    halves[:, :75] = 200
    Image.fromarray(halves).save(next(folder.glob("test/*/*")))
    (image,) = prepare(MINI, folder).split("test").images
    assert (image[:, :18] == 200).all()
    assert (image[:, 24:] == 0).all()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: ("sep=;\nListe à moi;\n" + text.replace(",", ";") + ";\n;").encode("cp1252"),
        lambda text: ('"' + text.replace(",", '", "').replace("\n", '",,\n"') + '"').encode(),
        lambda text: "\n".join(",".join(x.split(",")[::-1]) for x in text.split()[:0:-1]).encode(),
    ],
)
def test_lists_saved_by_a_spreadsheet(resave, folder):
    make.ravi_images(folder, copy := copy_of(MINI))
    for path in list(folder.glob("*.csv")):
        path.write_bytes(resave(path.read_text()))
        path.rename(path.with_name(path.name.upper()))
    assert_holds(prepare(MINI, folder), copy)


def test_lists_may_lie_elsewhere_and_name_ilsvrcs_files(folder, tmp_path):
    ranked = make.ravi_lists(tmp_path / "lists", copy := copy_of(MINI))
    make.ilsvrc_folder(folder, make.ilsvrc_files(ranked))
    with pytest.raises(InputError, match="three CSV files as `csv_dir`"):
        prepare(MINI, folder)
    assert_holds(prepare(MINI, folder, csv_dir=tmp_path / "lists"), copy)
    for split, examples in copy.items():
        rows = [f"{c},{c}_{7 * rank}.JPEG" for c, rank in ranked if c in dict(examples)]
        (tmp_path / "lists" / f"{split}.csv").write_text(
            "\n".join(["class_name,image_name", *rows])
        )
    assert_holds(prepare(MINI, folder, csv_dir=tmp_path / "lists"), copy)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the reference material")
def test_the_published_lists_choose_600_of_each_class(tmp_path):
    for split in BENCHMARKS[MINI].classes:
        packed = SHARED / "data" / "mini_imagenet_csv" / f"{split}.csv.gz"
        (tmp_path / split).write_bytes(gzip.decompress(packed.read_bytes()))
    split_of_class = {
        name: split for split, names in BENCHMARKS[MINI].classes.items() for name in names
    }
    files = [
        LabelledImage(None, c, c, f"{c}_{n}.JPEG")
        for c in split_of_class
        for n in range(1300, 0, -1)
    ]
    _, chosen = ravi.select(
        {split: tmp_path / split for split in set(split_of_class.values())}, files
    )
    assert sorted((p.label, p.split) for p in chosen) == sorted([*split_of_class.items()] * 600)
    assert "n01532829_5.JPEG" in {picture.name for picture in chosen}


def damaged(write, pattern, damage, name=MINI):
    def run(folder):
        write(folder, copy_of(name))
        path = min(folder.glob(pattern))
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()

    return run


def changed(write, change, name=MINI, **sizes):
    return lambda folder: write(folder, change(copy_of(name, **sizes)))


def shares_a_class(copy):
    return copy | {"test": [*copy["test"], copy["train"][0]]}


def by_image(copy):
    return dict.fromkeys(copy, copy["train"] + copy["val"] + copy["test"])


def timm_regrouped(copy):
    return copy | {"val": copy["val"][:1] * 650}


TEST_PICKLE, HTML = "*/*split_test.pickle", b"<!DOCTYPE html><html>Quota exceeded</html>"
UNNAMED = functools.partial(make.rfs_pickles, named=False)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        (MINI, damaged(make.rfs_pickles, TEST_PICKLE, lambda b: HTML), r"test\.pickle.*a web page"),
        (
            MINI,
            damaged(make.rfs_pickles, TEST_PICKLE, lambda b: b[:9000]),
            r"test\.pickle is not a",
        ),
        (MINI, damaged(make.rfs_pickles, TEST_PICKLE, lambda b: b""), "ends too soon"),
        (MINI, damaged(make.rfs_pickles, TEST_PICKLE, None), "has no test file beside it"),
        (MINI, damaged(make.ren_cache, "*", lambda b: pickle.dumps({})), "holds no images that"),
        (MINI, damaged(make.ren_cache, "*", lambda b: pickle.dumps(print)), "asks to run builtins"),
        (MINI, changed(make.ren_cache, dict, size=32), r"\[32, 32, 3\], not \[84, 84, 3\]"),
        (MINI, changed(make.ren_cache, shares_a_class), r"class 'n\d+' in both train and test"),
        (MINI, changed(make.split_folders, shares_a_class), "Keep it in one of them"),
        (MINI, changed(UNNAMED, lambda c: c | {"test": c["val"]}), "a class in both val and test"),
        (MINI, lambda f: save(f / "train/apple/1.png", b""), "among classes of CIFAR-100"),
        (MINI, damaged(make.rfs_pickles, TEST_PICKLE, lambda b: b[:8]), r"test\.pickle is not a"),
        (MINI, lambda f: [make.ren_cache(f / x, copy_of(MINI)) for x in "ab"], "two data sets"),
        (MINI, changed(make.split_folders, by_image), "timm/mini-imagenet is not"),
        (MINI, changed(make.split_folders, timm_regrouped), "650 images.*timm/mini-imagenet"),
        (MINI, lambda f: save(f / "data/train-00000-of-00013.parquet", b"PAR1"), "timm/mini"),
        (MINI, changed(make.split_folders, dict, TIERED), "another benchmark, or another division"),
        (MINI, changed(make.split_folders, lambda c: c | {"val": []}), "no images for 94 of"),
        (TIERED, changed(UNNAMED, dict, classes=64, per_class=1), "looks like mini_imagenet"),
        (MINI, damaged(make.split_folders, "val/*/*", lambda b: b[:99]), r"val/n\d+/\d\.png"),
        (MINI, damaged(make.ravi_images, "images/*", None), r"train\.csv, line 2, lists n0153"),
        (MINI, damaged(make.ravi_images, "val.csv", None), r"val\.csv is missing"),
        (MINI, damaged(make.ravi_images, "val.csv", lambda b: HTML), "lists none of"),
        (MINI, damaged(make.ravi_images, "val.csv", lambda b: b + b[15:]), "line 8.* second time"),
        (
            MINI,
            damaged(make.ravi_images, "val.csv", lambda b: b[:-2] + b"0"),
            "line 7, should hold",
        ),
        (MINI, damaged(mini_ilsvrc, "train/n0153*/*", None), "has only 3 files there"),
        (TIERED, damaged(make.tiered_npz, "val*npz", lambda b: b[:-99], TIERED), "not a whole npz"),
        (TIERED, damaged(make.tiered_npz, "val*pkl", None, TIERED), r"val_labels\.pkl: no such"),
        (TIERED, lambda folder: save(folder / "n01440764.tar", b""), "holds only archives"),
    ],
)
def test_a_bad_copy_is_named_and_leaves_nothing(name, write, message, folder, tmp_path):
    write(folder)
    with pytest.raises(InputError, match=message):
        prepare(name, folder)
    assert not list((tmp_path / "data").iterdir())
