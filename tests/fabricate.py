"""Small copies of the ImageNet benchmarks and Meta-Dataset, written without the package's code."""

import io
import json
import pickle
import struct

import numpy as np
from PIL import Image

from fsl_jax.data.class_splits import MINI_IMAGENET, TIERED_IMAGENET

CLASSES = {"mini_imagenet": MINI_IMAGENET, "tiered_imagenet": TIERED_IMAGENET}


def copy_of(name, classes=3, per_class=2, size=84):
    """For each split, a shuffled list of (class, image). The images are coloured blocks."""
    rng, copy = np.random.default_rng(0), {}
    for split, names in CLASSES[name].items():
        labels = rng.permutation(np.repeat(names[:classes], per_class)).tolist()
        blocks = rng.integers(0, 256, (len(labels), 4, 4, 3), np.uint8)
        images = blocks.repeat(size // 4, 1).repeat(size // 4, 2)
        copy[split] = list(zip(labels, images, strict=True))
    return copy


def encode(image, kind="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind)
    return buffer.getvalue()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def python2_pickle(content):
    """As Python 2 wrote them: an array's bytes are a `str`, and NumPy's module has its old name."""

    class Pickler(pickle._Pickler):
        def save_str(self, text):
            raw = text.encode("latin1") if isinstance(text, str) else text
            self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)
            self.memoize(text)

        dispatch = pickle._Pickler.dispatch | {bytes: save_str, str: save_str}

    Pickler(buffer := io.BytesIO(), 2).dump(content)
    return buffer.getvalue().replace(b"cnumpy._core.", b"cnumpy.core.")


def _numbered(examples, first=0):
    """Returns the class names in the order of their numbers, which is random, labels and images."""
    names = list(dict.fromkeys(name for name, _ in examples))
    labels = [first + names.index(name) for name, _ in examples]
    return names, labels, np.stack([image for _, image in examples])


def rfs_pickles(folder, copy, dumps=python2_pickle, named=True):
    stem = "miniImageNet/miniImageNet_category_split"
    for first, (split, examples) in zip((0, 64, 80), copy.items(), strict=True):
        names, labels, images = _numbered(examples, first)
        content = {"data": images, "labels": labels}
        if named and split == "train":
            content["catname2label"] = {name: label for label, name in enumerate(names)}
        elif named:
            content["label2catname"] = names
        part = "train_phase_train" if split == "train" else split
        save(folder / f"{stem}_{part}.pickle", dumps(content))
    for decoy in ("val", "test", "trainval"):
        content = {"data": np.zeros((1, 84, 84, 3), np.uint8), "labels": [0]}
        save(folder / f"{stem}_train_phase_{decoy}.pickle", dumps(content))
    return folder


def ren_cache(folder, copy, dumps=python2_pickle):
    for split, examples in copy.items():
        names, labels, images = _numbered(examples)
        rows = {n: list(np.flatnonzero(np.equal(labels, i))) for i, n in enumerate(names)}
        part = "validation" if split == "val" else split
        content = {"image_data": images, "class_dict": rows}
        save(folder / f"mini-imagenet-cache-{part}.pkl", dumps(content))
    return folder


def tadam_npz(folder, copy):
    for split, examples in copy.items():
        _, labels, images = _numbered(examples)
        np.savez(folder / f"few-shot-{split}.npz", features=images, targets=labels)
    return folder


def tiered_npz(folder, copy):
    for first, (split, examples) in zip((0, 351, 448), copy.items(), strict=True):
        _, labels, images = _numbered(examples, first)
        blue_first = np.stack([images[..., 2], images[..., 1], images[..., 0]], axis=-1)
        np.savez_compressed(folder / f"{split}_images.npz", images=blue_first)
        save(folder / f"{split}_labels.pkl", python2_pickle({"labels": labels}))
    np.savez(folder / "train_phase_val_images.npz", images=np.zeros((1, 84, 84, 3), np.uint8))
    return folder


def tiered_pngs(folder, copy, dumps=python2_pickle):
    everything = sorted({name for examples in copy.values() for name, _ in examples})
    for split, examples in copy.items():
        names, labels, images = _numbered(examples)
        pngs = [np.frombuffer(encode(image), np.uint8).reshape(-1, 1) for image in images]
        words = [f"a kind of {name[::-1]}" for name in names]
        content = {"label_specific": np.int32(labels), "label_specific_str": words}
        save(folder / f"{split}_images_png.pkl", dumps(pngs))
        save(folder / f"{split}_labels.pkl", dumps(content))
    (folder / "synsets.txt").write_text("\n".join(everything))
    (folder / "class_names.txt").write_text("\n".join(f"a kind of {n[::-1]}" for n in everything))
    return folder


def split_folders(folder, copy, rename=str):
    for split, examples in copy.items():
        for number, (name, image) in enumerate(examples):
            save(folder / split / rename(name) / f"{number}.png", encode(image))
    return folder


def ravi_lists(folder, copy):
    """Writes the CSV files. Returns each listed image by its class and its rank, which is even."""
    ranked = {}
    for split, examples in copy.items():
        lines = []
        for name, image in examples:
            rank = 2 + 2 * sum(label == name for label, _ in ranked)
            ranked[name, rank] = image
            lines.append(f"{name}{rank:08}.jpg,{name}")
        save(folder / f"{split}.csv", "\n".join(["filename,label", *sorted(lines), ""]).encode())
    return ranked


def ravi_images(folder, copy):
    # PNGs under JPEG names, as one of ILSVRC's is, so that the pixels come back exactly.
    for (name, rank), image in ravi_lists(folder, copy).items():
        save(folder / "images" / f"{name}{rank:08}.jpg", encode(image))
    return folder


def ilsvrc_files(ranked):
    """Yields (class, file name, content) for the listed images and for others between them.

    The files' numbers sort differently as text, so a reader that sorts them so would fail.
    """
    other = encode(np.zeros((9, 7, 3), np.uint8))
    yield "n00000001", "n00000001_5.JPEG", other
    for (name, rank), image in ranked.items():
        yield name, f"{name}_{7 * (rank - 1)}.JPEG", other
        yield name, f"{name}_{7 * rank}.JPEG", encode(image)


def ilsvrc_folder(folder, files):
    for name, file, content in files:
        save(folder / "train" / name / file, content)
        save(folder / "val" / name / "ILSVRC2012_val_00000001.JPEG", content)
    return folder


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def example(**features):
    """A `tf.train.Example` of bytes and whole numbers."""
    entries = b""
    for key, value in features.items():
        kind, content = (1, value) if isinstance(value, bytes) else (3, _varint(value))
        entries += _field(1, _field(1, key.encode()) + _field(2, _field(kind, _field(1, content))))
    return _field(1, entries)


def tfrecords(records):
    """The bytes of a TFRecord file. Its checksums are not real ones."""
    framed = (struct.pack("<QI", len(r), 0) + r + struct.pack("<I", sum(r)) for r in records)
    return b"".join(framed)


def tfds_folder(folder, name, splits, names, file_format="tfrecord"):
    """A built data set. `splits` has lists of (label, file name, content)."""
    folder = folder / name / "1.0.0"
    module = "tensorflow_datasets.core.features"
    image = {"shape": {"dimensions": ["-1", "-1", "3"]}, "dtype": "uint8"}
    features = {
        "image": {"pythonClassName": f"{module}.image_feature.Image", "image": image},
        "label": {
            "pythonClassName": f"{module}.class_label_feature.ClassLabel",
            "classLabel": {"numClasses": str(len(names))},
        },
        "file_name": {"pythonClassName": f"{module}.text_feature.Text", "text": {}},
    }
    kinds = {"pythonClassName": f"{module}.features_dict.FeaturesDict"}
    info = {"name": name, "version": "1.0.0", "fileFormat": file_format, "splits": []}
    save(folder / "label.labels.txt", "\n".join(names).encode())
    for split, rows in splits.items():
        records = [example(image=c, label=label, file_name=f.encode()) for label, f, c in rows]
        shards = records[::2], records[1::2]
        for number, shard in enumerate(shards):
            path = folder / f"{name}-{split}.{file_format}-{number:05}-of-00002"
            save(path, tfrecords(shard))
            if file_format == "array_record":
                _write_array_record(path, shard)
        info["splits"].append({"name": split, "shardLengths": [str(len(s)) for s in shards]})
    kinds["featuresDict"] = {"features": features}
    (folder / "features.json").write_text(json.dumps(kinds))
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder


def _write_array_record(path, records):
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(path), "group_size:1")
    for record in records:
        writer.write(record)
    writer.close()


def meta_image(label, number):
    """A JPEG whose colour depends on its class, and whose height depends on its number."""
    colour = np.random.default_rng(label).integers(0, 226, 3)
    noise = np.random.default_rng([label, number]).integers(0, 30, (20 + number % 9, 31, 3))
    return encode((colour + noise).astype(np.uint8), "JPEG")


def meta_dataset(folder, per_class=4):
    """Three sources, one with each kind of spec. Class n has `per_class + n % 3` images."""

    def write(source, kind, names, **spec):
        counts = {str(n): per_class + n % 3 for n in range(len(names))}
        spec = {"images_per_class": counts} | spec
        spec |= {"__class__": kind, "name": source, "file_pattern": "{}.tfrecords", "path": "/old"}
        spec["class_names"] = dict(sorted((str(n), name) for n, name in enumerate(names)))
        save(folder / source / "dataset_spec.json", json.dumps(spec).encode())
        for n in range(len(names)):
            records = [example(label=n, image=meta_image(n, i)) for i in range(counts[str(n)])]
            save(folder / source / f"{n}.tfrecords", tfrecords(records))

    keys, names = ("TRAIN", "VALID", "TEST"), [f"n{n:08}" for n in range(36)]
    graphs, counts = {}, {}
    for place, key in enumerate(keys):
        leaves = names[12 * place :][:12]
        # "pair" is too small for episodes, and leaves[4] has two parents.
        children = {"root": ["left", "right"], "left": leaves[:5], "right": [*leaves[4:10], "pair"]}
        children |= {"pair": leaves[10:]} | {name: [] for name in leaves}
        graphs[key] = [{"wn_id": node, "children_ids": ids} for node, ids in children.items()]
        counts[key] = {name: per_class + names.index(name) % 3 for name in leaves}
    kind = "HierarchicalDatasetSpecification"
    write("ilsvrc_2012", kind, names, split_subgraphs=graphs, images_per_class=counts)
    write(
        "omniglot",
        "BiLevelDatasetSpecification",
        [f"character {n}" for n in range(20)],
        superclasses_per_split=dict(zip(keys, (1, 1, 2), strict=True)),
        classes_per_superclass={"0": 2, "1": 5, "2": 6, "3": 7},
    )
    splits = dict(zip(keys, (0, 0, 11), strict=True))
    signs = [f"sign {n}" for n in range(11)]
    write("traffic_sign", "DatasetSpecification", signs, classes_per_split=splits)
    return folder
