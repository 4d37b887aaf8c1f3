"""Checkpoints of the RFS and IER authors' code, as exported models."""

import hashlib
import re
from pathlib import Path

import numpy as np

from fsl_jax import files
from fsl_jax.config import load_config
from fsl_jax.data.augment import Augment
from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.errors import InputError, choose
from fsl_jax.models.backbones.resnet12 import ResNet12
from fsl_jax.models.export import read_model, save_model
from fsl_jax.models.heads import HeadSpec
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import Network
from fsl_jax.models.origin import Origin, default_origin
from fsl_jax.models.pytorch_files import read_checkpoint
from fsl_jax.models.pytorch_weights import translate

_DATA = {
    name: BENCHMARKS[name] for name in ("cifar_fs", "fc100", "mini_imagenet", "tiered_imagenet")
}
_LAYERS = [
    (r"^layer(\d)\.0\.conv(\d)$", r"backbone/block_\1/conv_\2"),
    (r"^layer(\d)\.0\.bn(\d)$", r"backbone/block_\1/norm_\2"),
    (r"^layer(\d)\.0\.downsample\.0$", r"backbone/block_\1/conv_shortcut"),
    (r"^layer(\d)\.0\.downsample\.1$", r"backbone/block_\1/norm_shortcut"),
    ("^classifier$", "classifier/output"),
    ("^eq_head", "equivariance_head"),
    ("^inv_head", "invariance_head"),
]


def convert(checkpoint: files.PathLike, data: str, output: files.PathLike) -> Model:
    """Writes a ResNet-12 `.pth` file as a model folder.

    Args:
        data: the benchmark that it was trained on, which fixes its preprocessing.
        output: a folder that holds no other model.
    """
    benchmark, config = choose("data set", data, _DATA), load_config(f"ier:{data}")
    path, folder = files.local_path(checkpoint), files.any_path(output)
    state = _read(path)
    if "layer4.0.conv3.weight" not in state or "classifier.bias" not in state:
        raise InputError(f"{path} does not hold the ResNet-12 of RFS or IER.")
    if data == "tiered_imagenet":  # Its authors' files are BGR. Swapping here lets it take RGB.
        config.data.update(mean=config.data.mean[::-1], std=config.data.std[::-1])
        for key in state.keys() & {"layer1.0.conv1.weight", "layer1.0.downsample.0.weight"}:
            state[key] = state[key][:, ::-1]

    count, splits = len(state["classifier.bias"]), ["train"]
    splits += ["val"] if count > len(benchmark.classes["train"]) else []
    classes = tuple(name for split in splits for name in benchmark.classes[split])
    if count != len(classes):
        raise InputError(
            f"{path} has {count} classes, and {data} trains on {len(benchmark.classes['train'])}. "
            "Name the data that it was trained on."
        )
    # A head is a sequence of linear layer, BatchNorm and ReLU, and a last linear layer.
    last = max((int(m[1]) for key in state if (m := re.match(r"\w+_head\.(\d+)", key))), default=0)
    heads = [
        (rf"\.{last}$", "/output"),
        (r"\.(\d)$", lambda m: f"/{'norm' if int(m[1]) % 3 else 'linear'}_{int(m[1]) // 3 + 1}"),
    ]
    transforms, dimensions = (len(state.get(f"{h}_head.{last}.bias", ())) for h in ("eq", "inv"))
    widths = tuple(len(state.get(f"layer{n}.0.bn1.bias", (0,))) for n in range(1, 5))
    specs = {
        "classifier": HeadSpec(count),
        "equivariance_head": HeadSpec(transforms, hidden_layers=last // 3),
        "invariance_head": HeadSpec(dimensions, hidden_layers=last // 3),
    }
    network = Network(ResNet12(widths), {name: s for name, s in specs.items() if s.outputs})
    jitter = 0.0 if transforms else config.augment.jitter  # Only RFS jitters its support images.
    origin = default_origin(data, Augment(config.augment.padding, jitter, flip=True))
    views = f"m{transforms}" if transforms else "standard"
    origin.update({"imported": path.name, "splits": splits, "views": views})
    origin["source_sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
    preprocessing = Preprocessing(benchmark.size, config.data.mean, config.data.std)
    variables = translate(state, [*_LAYERS, *heads], network, str(path))

    if files.names_in(folder) and not _holds(folder, origin):
        raise InputError(f"{folder} is not empty. Choose another `output`.")
    model = Model(network, variables, preprocessing, classes, origin)
    save_model(model, folder)
    return read_model(folder)


def _holds(folder: Path, origin: Origin) -> bool:
    """Whether it is this very conversion's."""
    try:
        return files.read_json(folder / "model.json")["origin"] == origin
    except (OSError, ValueError, KeyError):
        return False


def _read(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"the checkpoint {path} does not exist.")
    try:
        content = read_checkpoint(path)
        state = content.get("model", content.get("state_dict", content))
        return {key.removeprefix("module."): x.astype(np.float32) for key, x in state.items()}
    except PermissionError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(
            f"{path} is not a checkpoint of weights: it is damaged, or another kind of file. "
            "Of a whole model, save the `state_dict()`."
        ) from error
