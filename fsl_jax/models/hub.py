"""Models on the Hugging Face Hub: timm's ResNets, and those that this package exported."""

import functools
from pathlib import Path
from typing import Any

import safetensors.numpy
from tqdm import tqdm

from fsl_jax import devices, files
from fsl_jax.data.augment import Augment
from fsl_jax.errors import InputError, brief
from fsl_jax.models.backbones import BACKBONES
from fsl_jax.models.heads import HeadSpec
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import Network
from fsl_jax.models.origin import default_origin
from fsl_jax.models.pytorch_weights import translate

PREFIX = "hf:"
IMAGENET = "all of ImageNet"  # This stands for the data that timm's models were trained on.

_MARGIN = 9.0  # It was measured with ResNet-18 on the validation classes of CIFAR-FS.
_ZOOM = 0.8  # Mirrored views show this share of a photo; see benchmarks/framing.py.
_TIMM = "resnet18", "resnet50"
# Only these descriptions and their weights are ever fetched, so no code or pickle is.
_WEIGHTS = {
    "config.json": "model.safetensors",
    "model.json": "weights.safetensors",
    "model/model.json": "model/weights.safetensors",
}
_LAYERS = [
    (r"^(conv|bn)1$", r"backbone/\1_stem"),
    (r"^layer(\d)\.(\d+)\.", lambda m: f"backbone/block_{m[1]}_{int(m[2]) + 1}/"),
    (r"(conv|bn)(\d)$", r"\1_\2"),
    (r"downsample\.0$", "conv_shortcut"),
    (r"downsample\.1$", "norm_shortcut"),
    ("/bn_", "/norm_"),
    ("^fc$", "classifier/output"),
]


def download(name: str) -> Path:
    """Fetches `hf:OWNER/NAME[@REVISION]`, and returns its folder in the Hub's cache."""
    from huggingface_hub import HfApi, snapshot_download  # The import is slow.

    repository, _, revision = name.removeprefix(PREFIX).partition("@")
    options: dict[str, Any] = {"revision": revision or None}
    failure = None
    try:  # `snapshot_download` asks this too, but would wait for the answer without a time limit.
        HfApi().model_info(repository, timeout=10, **options)
    except Exception as error:  # The errors of the client and of the network share no other base.
        failure, options["local_files_only"] = error, True
    fetch = functools.partial(snapshot_download, repository, **options)
    try:
        # The descriptions come first, so that no weights are fetched for a model that we refuse.
        root = Path(fetch(allow_patterns=list(_WEIGHTS), tqdm_class=_NoProgressBar))
        for description, weights in _WEIGHTS.items():
            if _describes_our_model(name, root / description):
                if not (root / weights).is_file():
                    fetch(allow_patterns=weights)
                if (root / weights).is_file():
                    return (root / weights).parent
    except InputError:
        raise
    except Exception as error:
        failure = failure or error
    if failure and _is_outage(failure):
        raise ConnectionError(f"cannot fetch {name} ({brief(failure)}). Check the connection.")
    raise InputError(
        f"cannot fetch {name}. Check the name, and that you may read it. It must be "
        f"timm's {' or '.join(_TIMM)} in safetensors, or a model folder of fsl-jax."
    )


def read_timm(name: str, folder: Path, dtype: str | None) -> Model:
    config = files.read_json(folder / "config.json")
    backbone, pixels = config["architecture"], config["pretrained_cfg"]
    state = safetensors.numpy.load_file(folder / "model.safetensors")
    classes = len(state.get("fc.bias", ()))
    heads = {"classifier": HeadSpec(classes)} if classes else {}
    network = Network(BACKBONES[backbone](), heads, devices.compute_dtype(dtype or "auto"))
    size = pixels["input_size"][-1]
    origin = default_origin(IMAGENET, Augment(padding=size // 10, jitter=0.0, flip=True))
    origin.update({"imported": name, "zoom": _ZOOM})
    return Model(
        network,
        translate(state, _LAYERS, network, name),
        Preprocessing(size, pixels["mean"], pixels["std"]),
        (IMAGENET,) * classes,  # timm does not name them.
        origin,
        margin=_MARGIN,
    )


def _is_outage(error: Exception) -> bool:
    """Whether the network or the Hub is at fault, and not the name that the user gave."""
    from huggingface_hub.errors import OfflineModeIsEnabled

    if (response := getattr(error, "response", None)) is not None:
        return response.status_code >= 500 or response.status_code in (408, 429)
    return not isinstance(error, ValueError | LookupError | OfflineModeIsEnabled)


def _describes_our_model(name: str, path: Path) -> bool:
    if path.name == "model.json" or not path.is_file():
        return path.is_file()
    config = files.read_json(path)
    if "pretrained_cfg" in config and config["architecture"] not in _TIMM:
        raise InputError(f"{name} is a {config['architecture']}. Choose a {' or '.join(_TIMM)}.")
    return "pretrained_cfg" in config


class _NoProgressBar(tqdm):
    __init__ = functools.partialmethod(tqdm.__init__, disable=True)
