"""Fabricated data, written without any of the package's code, and small shared tools."""

import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
from pathlib import Path

import jax
import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController

from fsl_jax.data.class_splits import CIFAR_FS, FC100
from fsl_jax.data.loader import Loader
from fsl_jax.data.samplers import ShuffledBatches
from fsl_jax.data.split import Split
from fsl_jax.methods.method import Context
from fsl_jax.methods.views.sets import VIEW_SETS
from fsl_jax.models.model import Model
from fsl_jax.models.origin import default_origin
from fsl_jax.training.state import initial_state

SHARED = Path(__file__).parents[2] / "shared"
NAMES = sorted(name for names in CIFAR_FS.values() for name in names)
_THREADS = ThreadpoolController()


def fake_cifar(per_class, seed=0):
    """Noise images [N, 32, 32, 3] and their indices into NAMES: each class once in every 100."""
    rng = np.random.default_rng(seed)
    labels = np.concatenate([rng.permutation(100) for _ in range(per_class)])
    return rng.integers(0, 256, (len(labels), 32, 32, 3), np.uint8), labels


def write_tar(path, members):
    with tarfile.open(path, "w:gz", compresslevel=1) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(f"{path.name.removesuffix('.tar.gz')}/{name}")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


def _planes(images):
    return np.concatenate([images[..., c].reshape(len(images), -1) for c in range(3)], axis=1)


def write_binary_archive(folder, per_class=2, seed=0):
    images, labels = fake_cifar(per_class, seed)
    records = np.column_stack([labels % 20, labels, _planes(images)]).astype(np.uint8)
    test = 100 * max(per_class // 5, 1)
    members = {
        "train.bin": records[test:].tobytes(),
        "test.bin": records[:test].tobytes(),
        "fine_label_names.txt": "\n".join([*NAMES, ""]).encode(),
    }
    return write_tar(folder / "cifar-100-binary.tar.gz", members)


def write_python_archive(folder, per_class=2):
    images, labels = fake_cifar(per_class)
    members = {"meta": {"fine_label_names": NAMES}}
    for part, rows in (("train", slice(100, None)), ("test", slice(100))):
        members[part] = {"data": _planes(images[rows]), "fine_labels": labels[rows].tolist()}
    pickles = {name: pickle.dumps(content, 2) for name, content in members.items()}
    return write_tar(folder / "cifar-100-python.tar.gz", pickles)


def write_folders(folder, per_class=2, parts=("",)):
    for number, (image, label) in enumerate(zip(*fake_cifar(per_class), strict=True)):
        path = folder / "images" / parts[number % len(parts)] / NAMES[label] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder / "images"


def write_pickles(folder, per_class=2, relabel=int):
    """Both benchmarks, as RFS has them."""
    images, labels = fake_cifar(per_class)
    for name, splits in (("CIFAR-FS", CIFAR_FS), ("FC100", FC100)):
        (folder / "rfs" / name).mkdir(parents=True)
        for split, classes in splits.items():
            rows = np.isin(np.array(NAMES)[labels], classes)
            content = {"data": images[rows], "labels": list(map(relabel, labels[rows]))}
            (folder / "rfs" / name / f"{split}.pickle").write_bytes(pickle.dumps(content, 2))
    return folder / "rfs"


def noise_split(counts, size=16):
    images = np.random.default_rng(0).integers(0, 256, (sum(counts), size, size, 3), np.uint8)
    return Split("train", images, tuple(f"class {i}" for i in range(len(counts))), np.array(counts))


def batches(split, *, batch_size, negatives, steps, seed):
    loader = Loader(split, ShuffledBatches(batch_size), seed, negatives)
    return [loader(step) for step in range(steps)]


def context_of(outputs, batch, views, transforms=None, mix=None):
    return Context(outputs, {}, batch, VIEW_SETS[views], transforms, mix, key=None, step=0)


def untrained_model(recipe, split, state=None):
    variables = (state or jax.tree.map(np.array, initial_state(recipe))).variables
    views = next(name for name, each in VIEW_SETS.items() if each is recipe.method.views)
    origin = default_origin("", recipe.method.augment) | {"views": views}
    return Model(recipe.network, variables, recipe.preprocessing, split.classes, origin)


def fit_sklearn(x, y, c=1.0):
    # scikit-learn fits two classes with one sigmoid, which is our softmax at twice the C.
    c *= 2 if len(set(y)) == 2 else 1
    strength = {"alpha": 1 / c} if "alpha" in LogisticRegression().get_params() else {"C": c}
    with _THREADS.limit(limits=1):  # Beside another test, more only wait for each other.
        return LogisticRegression(solver="lbfgs", tol=1e-8, max_iter=5000, **strength).fit(x, y)


def features(rng, labels, width):
    """Like pooled activations: positive, and only partly separable by class."""
    centres = rng.standard_normal((labels.max() + 1, width))
    return np.abs(1 + 0.3 * centres[labels] + rng.standard_normal((len(labels), width)))


def relative_error(ours, theirs):
    theirs = np.asarray(theirs, np.float64)
    return np.linalg.norm(np.asarray(ours, np.float64) - theirs) / np.linalg.norm(theirs)


def read_metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def on_eight_devices(*arguments, program=("-m", "fsl_jax")):
    """Runs a command in a process of its own, which sees eight simulated devices."""
    env = {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    env["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, *program, *arguments]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def snapshot(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def latest(*flags):
    """Each flag once, with its last value. The program refuses one that is given twice."""
    return list({flag.partition("=")[0]: flag for flag in flags}.values())
