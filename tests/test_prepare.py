import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import types
import zipfile
from pathlib import Path

import fabricate
import numpy as np
import pytest
from helpers import (
    NAMES,
    SHARED,
    fake_cifar,
    snapshot,
    write_binary_archive,
    write_folders,
    write_pickles,
    write_python_archive,
    write_tar,
)
from PIL import Image

from fsl_jax import InputError, prepare
from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.data.datasets import open_data

needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the reference material")


def unpacked(write):
    def unpack(folder):
        with tarfile.open(write(folder)) as tar:
            tar.extractall(folder / "unpacked", filter="data")
        return folder / "unpacked"

    return unpack


def split_folders(folder):
    root = write_folders(folder)
    for split, names in BENCHMARKS["cifar_fs"].classes.items():
        for name in names:
            shutil.move(root / name, folder / "split" / f"meta-{split}" / name)
    return folder / "split"


def metaoptnet_pickles(folder):
    for path in list(write_pickles(folder).glob("*/*")):
        path.rename(folder / "rfs" / f"{path.parent.name.replace('-', '_')}_{path.name}")
    return folder / "rfs"


def tfds_cifar100(folder):
    rows = [(int(label), "", fabricate.encode(x)) for x, label in zip(*fake_cifar(2), strict=True)]
    return fabricate.tfds_folder(folder, "cifar100", {"train": rows[9:], "test": rows[:9]}, NAMES)


def cluttered_folders(folder):
    root = write_folders(folder, parts=("train", "test"))  # "train" is also a class.
    for junk in ("train/fox/.DS_Store", "train/fox/._1.png", "__MACOSX/fox/1.png", "test/a.png"):
        (root / junk).parent.mkdir(parents=True, exist_ok=True)
        (root / junk).write_bytes(b"junk")
    first, second = sorted(root.glob("*/bed/*.png"))
    first.rename(first.with_name("a bed, é.PNG"))
    Image.open(second).convert("RGBA").save(second)
    return root


@pytest.mark.parametrize(
    "write",
    [
        write_binary_archive,
        write_python_archive,
        unpacked(write_binary_archive),
        unpacked(write_python_archive),
        write_folders,
        cluttered_folders,
        split_folders,
        write_pickles,
        metaoptnet_pickles,
        tfds_cifar100,
    ],
)
def test_every_form_gives_the_same_store(write, tmp_path):
    store = prepare("cifar_fs", write(tmp_path))
    images, labels = fake_cifar(2)
    for split in store.splits.values():
        assert list(split.classes) == sorted(split.classes)
        for name, stored in zip(split.classes, split.images.reshape(-1, 2, 32, 32, 3), strict=True):
            of_class = images[labels == NAMES.index(name)]
            expected = sorted(of_class, key=lambda image: hashlib.sha256(image.tobytes()).digest())
            np.testing.assert_array_equal(stored, expected)
    other = prepare("cifar_fs", write_binary_archive(tmp_path), data_dir=tmp_path / "other")
    assert store.fingerprint == other.fingerprint
    assert not store.complete


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("cifar_fs", [64, 16, 20]), ("fc100", [60, 20, 20]), ("glyphs", [64, 16, 20])],
)
def test_splits_share_no_class(name, sizes, data_dir):
    splits = open_data(name, data_dir).splits.values()
    assert [len(split.classes) for split in splits] == sizes
    assert len({label for split in splits for label in split.classes}) == 100


@needs_shared
@pytest.mark.parametrize("name", ["cifar_fs", "fc100", "mini_imagenet", "tiered_imagenet"])
def test_splits_are_the_published_ones(name):
    published = json.loads((SHARED / "data" / "class_splits.json").read_text())
    assert BENCHMARKS[name].classes == published[name]


@needs_shared
def test_real_images_give_one_fingerprint_in_every_form(tmp_path):
    fingerprints = set()
    for layout in ("folders", "split_folders", "binary", "python", "rfs"):
        script, out = SHARED / "data" / "write_cifar100.py", tmp_path / layout
        subprocess.run([sys.executable, script, layout, out, "--per_class=10"], check=True)
        source = next(out.glob("*.tar.gz"), out)
        fingerprints.add(prepare("cifar_fs", source, data_dir=out / "data").fingerprint)
    assert len(fingerprints) == 1


@needs_shared
def test_real_classes_are_known_by_their_images_under_any_numbers(tmp_path):
    subprocess.run([sys.executable, SHARED / "data/write_cifar100.py", "rfs", tmp_path], check=True)
    for path in (tmp_path / "FC100").iterdir():
        content = pickle.loads(path.read_bytes())
        path.write_bytes(pickle.dumps(content | {"labels": [-n for n in content["labels"]]}))
    store = prepare("fc100", tmp_path / "FC100")
    assert (store.fingerprint[:12], store.complete) == ("a0f7f30fd07a", True)


def test_a_partial_copy_with_other_numbers_is_read_without_names(tmp_path):
    store = prepare("fc100", write_pickles(tmp_path, relabel=lambda label: 99 - label))
    assert [len(split.classes) for split in store.splits.values()] == [60, 20, 20]
    assert all(name.startswith("unnamed") for name in store.split("test").classes)


def train_and_test_folders(folder):
    for number, (image, label) in enumerate(zip(*fake_cifar(2), strict=True)):
        path = folder / "copy" / ("test" if number < 100 else "train") / NAMES[label] / "0.png"
        path.parent.mkdir(parents=True)
        Image.fromarray(image).save(path)
    return folder


@pytest.mark.parametrize(
    "write", [write_binary_archive, write_python_archive, train_and_test_folders]
)
def test_cifar100_keeps_its_own_train_and_test_images(write, tmp_path):
    store = prepare("cifar100", write(tmp_path))
    images, labels = fake_cifar(2)
    for name, rows in (("test", slice(100)), ("train", slice(100, 200))):
        assert list(store.split(name).classes) == NAMES
        np.testing.assert_array_equal(
            store.split(name).images, images[rows][labels[rows].argsort()]
        )


def test_pooled_folders_cannot_be_cifar100(tmp_path):
    with pytest.raises(InputError, match="training images from its test images"):
        prepare("cifar100", write_folders(tmp_path))


def test_sixteen_bit_images_are_scaled(tmp_path):
    root = write_folders(tmp_path, per_class=1)
    Image.fromarray(np.full((32, 32), 100 * 257, np.uint16)).save(next(root.glob("apple/*")))
    assert (prepare("cifar_fs", root).split("train").images[0] == 100).all()


def test_the_configs_can_read_the_sizes_without_slow_imports():
    program = "import sys, fsl_jax.data.benchmarks; print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        check=True,
    )
    assert not {"jax", "numpy", "PIL"} & set(run.stdout.split())


def test_first_takes_the_start_of_each_class(data_dir):
    split = open_data("cifar_fs", data_dir).split("val")
    expected = split.images.reshape(16, 20, 32, 32, 3)[:, :3].reshape(-1, 32, 32, 3)
    np.testing.assert_array_equal(split.first(3).images, expected)
    assert split.first(3).labels.tolist() == sorted(list(range(16)) * 3)


def test_the_same_data_again_succeeds_and_repairs_but_other_data_is_refused(tmp_path):
    archive = write_binary_archive(tmp_path)
    folder = prepare("cifar_fs", archive).folder
    before = snapshot(folder)
    os.truncate(folder / "test.npy", 1000)
    with pytest.raises(InputError, match=r"test\.npy is missing or damaged"):
        open_data("cifar_fs", None)
    prepare("cifar_fs", archive)
    assert snapshot(folder) == before
    with pytest.raises(InputError, match="already holds other images"):
        prepare("cifar_fs", write_binary_archive(tmp_path, seed=1))
    assert snapshot(folder) == before


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "cifar_fs").mkdir()
    (tmp_path / "cifar_fs" / "val.npy").write_text("mine")
    with pytest.raises(InputError, match="in the way"):
        prepare("cifar_fs", write_binary_archive(tmp_path), data_dir=tmp_path)
    assert list(snapshot(tmp_path / "cifar_fs").values()) == [b"mine"]


def damaged_archive(damage):
    def write(folder):
        path = write_binary_archive(folder)
        path.write_bytes(damage(path.read_bytes()))
        return path

    return write


def damaged_folders(damage):
    def write(folder):
        root = write_folders(folder)
        damage(root / "fox")
        return root

    return write


def pickle_that_calls_a_function(folder):
    members = dict.fromkeys(("meta", "train", "test"), pickle.dumps(os.getcwd))
    return write_tar(folder / "calls.tar.gz", members)


def escaping_zip(folder):
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("../cifar_fs/escaped", b"")
    return folder / "a.zip"


def tar_cut_between_members(folder):
    with tarfile.open(folder / "a.tar", "w") as archive:
        archive.add(write_folders(folder), "images")
    with tarfile.open(folder / "a.tar") as archive:
        os.truncate(folder / "a.tar", archive.getmembers()[-1].offset)
    return folder / "a.tar"


def class_in_two_splits(folder):
    root = split_folders(folder)
    shutil.copytree(root / "meta-test" / "fox", root / "meta-val" / "fox")
    return root


def too_many(fox):
    for number in range(600):
        Image.new("RGB", (32, 32)).save(fox / f"extra{number}.png")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda folder: folder / "absent", "absent does not exist"),
        (lambda folder: folder, "no images for 100 of"),
        (damaged_archive(lambda b: b[: len(b) // 2]), "not a whole zip or tar"),
        (damaged_archive(lambda b: b[:9999] + b"flip" + b[10003:]), "not a whole zip or tar"),
        (damaged_archive(lambda b: b"<html>Not found</html>"), "it is a web page"),
        (lambda folder: write_tar(folder / "a.tar.gz", {"b": b""}), "a.tar.gz has no images"),
        (pickle_that_calls_a_function, "asks to run .*getcwd"),
        (damaged_folders(shutil.rmtree), "no images for 1 of .*: fox"),
        (damaged_folders(lambda fox: (fox / "x.png").write_text("no")), r"cannot read .*x\.png"),
        (damaged_folders(lambda fox: Image.new("L", (8, 9)).save(fox / "x.png")), "8×9 px"),
        (escaping_zip, "would write outside its folder"),
        (lambda folder: write_tar(folder / "a.tar.gz", {"../../b": b""}), "would write outside"),
        (tar_cut_between_members, "ends too soon"),
        (class_in_two_splits, "the class 'fox' in both test and val"),
        (lambda folder: write_pickles(folder) / "FC100", "60 / 20 / 20 .* looks like fc100"),
        (damaged_folders(too_many), "602 images of 'fox'"),
    ],
)
def test_a_bad_source_is_named_and_leaves_no_store(write, message, tmp_path):
    with pytest.raises(InputError, match=message):
        prepare("cifar_fs", write(tmp_path))
    assert not (tmp_path / "data" / "cifar_fs").exists()


def test_a_full_disk_is_foreseen(tmp_path, monkeypatch):
    source = write_folders(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**6))
    with pytest.raises(InputError, match=r"200 images of 32 px needs .* GB free"):
        prepare("cifar_fs", source)
