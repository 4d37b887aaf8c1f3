"""Models on the Hugging Face Hub: timm's ResNets, and those that this package exported."""

from pathlib import Path
from typing import Any

import safetensors.numpy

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
IMAGENET = "all of ImageNet"  # What timm's models were trained on.

_MARGIN = 9.0  # Of ResNet-18, on the validation classes of CIFAR-FS.
_ZOOM = 0.8  # The share of a photo that its mirrored views show; see benchmarks/framing.py.
_TIMM = "resnet18", "resnet50"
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
    """The folder, in the Hub's cache, of `hf:OWNER/NAME[@REVISION]`. It holds no code or pickle."""
    import huggingface_hub  # Slow to import.

    repository, _, revision = name.removeprefix(PREFIX).partition("@")

    # The client retries each file that it cannot reach for 23 s, so one request goes first.
    failure = None
    try:
        huggingface_hub.HfApi().model_info(repository, revision=revision or None, timeout=10)
    except Exception as error:  # The Hub's client has many, and so has the network's.
        failure = error

    def fetch(file: str) -> Path:
        options: dict[str, Any] = {"revision": revision or None, "local_files_only": bool(failure)}
        return Path(huggingface_hub.hf_hub_download(repository, file, **options))

    for description, weights in (
        ("config.json", "model.safetensors"),
        ("model.json", "weights.safetensors"),
        ("model/model.json", "model/weights.safetensors"),  # A whole workdir.
    ):
        try:
            path = fetch(description)
            if description != "config.json" or _is_timm(name, path):
                return fetch(weights).parent
        except InputError:
            raise
        except Exception as error:
            if not failure and _is_passing(error):
                failure = error  # From here on, only the cache is read.
    if failure and _is_passing(failure):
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


def _is_passing(error: Exception) -> bool:
    """Whether the network or the Hub failed, and not the name that was asked for."""
    from huggingface_hub.errors import OfflineModeIsEnabled

    if (response := getattr(error, "response", None)) is not None:
        return response.status_code >= 500 or response.status_code in (408, 429)
    return not isinstance(error, ValueError | LookupError | OfflineModeIsEnabled)


def _is_timm(name: str, path: Path) -> bool:
    config: dict[str, Any] = files.read_json(path)
    if "pretrained_cfg" in config and config["architecture"] not in _TIMM:
        raise InputError(f"{name} is a {config['architecture']}. Choose a {' or '.join(_TIMM)}.")
    return "pretrained_cfg" in config
