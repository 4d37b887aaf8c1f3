"""Reads the models that transformers and timm save, from their configs and safetensors files."""

import re
from pathlib import Path
from typing import Any

import safetensors.numpy

from fsl_jax import files
from fsl_jax.data.augment import Augment
from fsl_jax.errors import InputError, brief, some
from fsl_jax.models import transformer_weights
from fsl_jax.models.backbones import BACKBONES
from fsl_jax.models.backbones.vit import VisionTransformer
from fsl_jax.models.heads import HeadSpec
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import Network, inference_dtype
from fsl_jax.models.origin import IMAGENET, USUAL_SPREAD, WEB, Origin, default_origin
from fsl_jax.models.pytorch_weights import translate
from fsl_jax.models.text import TextEncoder
from fsl_jax.models.transformer_weights import FILE

KNOWN = "DINOv2, ViT, SigLIP 2, or timm's resnet18 or resnet50"
_PIXELS, _TOKENIZER = "preprocessor_config.json", "tokenizer.json"
_TRANSFORMERS = "dinov2", "dinov2_with_registers", "vit", "siglip"
_TIMM_RESNETS = "resnet18", "resnet50"
_TIMM_VITS = r"vit_(tiny|small|base|large)_patch\d+_(224|384|dinov2|reg4_dinov2)"
_TIMM_HEAD_WIDTH = 64  # timm's configs do not give the number of heads.
_MARGIN = 9.0  # It was measured with ResNet-18 on the validation classes of CIFAR-FS.
_TRANSFORMER_MARGIN, _SIGLIP_SPREAD = 11.0, 0.25  # These were measured on photos.
_ZOOM = 0.8  # Mirrored views show this share of a photo; see benchmarks/framing.py.
_RESNET_LAYERS = [
    (r"^(conv|bn)1$", r"backbone/\1_stem"),
    (r"^layer(\d)\.(\d+)\.", lambda m: f"backbone/block_{m[1]}_{int(m[2]) + 1}/"),
    (r"(conv|bn)(\d)$", r"\1_\2"),
    (r"downsample\.0$", "conv_shortcut"),
    (r"downsample\.1$", "norm_shortcut"),
    ("/bn_", "/norm_"),
    ("^fc$", "classifier/output"),
]


def needed_files(name: str, config: dict[str, Any]) -> list[str]:
    """The files to read beside a `config.json`, or none if neither library wrote it."""
    if "pretrained_cfg" in config:
        kind = config["architecture"]
        if kind in _TIMM_RESNETS or re.fullmatch(_TIMM_VITS, kind):
            return [FILE]
    elif (kind := config.get("model_type")) is None:
        return []
    elif config.get("use_swiglu_ffn"):
        kind += " with SwiGLU"
    elif kind in _TRANSFORMERS:
        return [FILE, _PIXELS, *[_TOKENIZER] * _reads_text(config)]
    raise InputError(f"{name} is a {kind}. Choose {KNOWN}.")


def read_pretrained(name: str, folder: Path, dtype: str | None) -> Model:
    """The model in `folder`, which the user calls `name`."""
    try:
        config = files.read_json(folder / "config.json")
        if not (needed := needed_files(name, config)):
            raise InputError(f"{name} was saved neither by transformers nor by timm.")
        if missing := [file for file in needed if not (folder / file).is_file()]:
            raise InputError(
                f"{name} lacks {' and '.join(missing)}. Save the model's processor there too."
            )
        if config.get("architecture") in _TIMM_RESNETS:
            return _resnet(name, folder, config, dtype)
        return _transformer(name, folder, config, dtype)
    except InputError:
        raise
    except (FileNotFoundError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{name} is damaged, or is not a model that fsl-jax knows ({brief(error)}). "
            f"Its files are in {folder}."
        ) from error


def _resnet(name: str, folder: Path, config: dict[str, Any], dtype: str | None) -> Model:
    state = safetensors.numpy.load_file(folder / FILE)
    classes = len(state.get("fc.bias", ()))
    heads = {"classifier": HeadSpec(classes)} if classes else {}
    backbone, pixels = BACKBONES[config["architecture"]](), _preprocessing(folder, config)
    network = Network(backbone, heads, inference_dtype(backbone, dtype))
    variables = translate(state, _RESNET_LAYERS, network, name)
    names = (IMAGENET,) * classes  # timm does not name them.
    return Model(network, variables, pixels, names, _origin(name, IMAGENET, pixels), margin=_MARGIN)


def _transformer(name: str, folder: Path, config: dict[str, Any], dtype: str | None) -> Model:
    kind = config.get("model_type", "timm")
    state = transformer_weights.read(folder, "vision_model." if kind == "siglip" else "")
    sizes, params = transformer_weights.image_tower(state)
    if extra := [key for key in state if not key.startswith(("classifier/", "pooler/", "head/"))]:
        raise InputError(f"{name} has weights that fsl-jax has no place for: {some(extra)}.")
    settings = config.get("vision_config", config)
    if "pretrained_cfg" in config:
        heads = config.get("model_args", {}).get("num_heads", sizes["width"] // _TIMM_HEAD_WIDTH)
        settings = {"num_attention_heads": heads}
    arguments: Any = sizes | transformer_weights.layer_settings(kind, settings)
    backbone = VisionTransformer(**arguments, antialias=sizes["extra_tokens"] > 1)
    network = Network(backbone, {}, inference_dtype(backbone, dtype))
    pixels, data = _preprocessing(folder, config), WEB if kind == "siglip" else IMAGENET
    origin = _origin(name, data, pixels)
    origin["also_seen"] = [data]
    if kind == "siglip" or "dinov2" in config.get("architecture", kind):
        origin["spread"] = _SIGLIP_SPREAD if kind == "siglip" else USUAL_SPREAD
    text = (
        TextEncoder(folder, config["text_config"], network.dtype) if _reads_text(config) else None
    )
    variables = {"params": {"backbone": params}}
    return Model(network, variables, pixels, (), origin, margin=_TRANSFORMER_MARGIN, text=text)


def _reads_text(config: dict[str, Any]) -> bool:
    """The first SigLIP, which has 32,000 tokens, needs its text prepared in another way."""
    return config.get("text_config", {}).get("vocab_size", 32_000) != 32_000


def _preprocessing(folder: Path, config: dict[str, Any]) -> Preprocessing:
    if timm := config.get("pretrained_cfg"):
        return Preprocessing(timm["input_size"][-1], timm["mean"], timm["std"])
    pixels = files.read_json(folder / _PIXELS)
    size = pixels["crop_size" if pixels.get("do_center_crop") else "size"]
    side = size if isinstance(size, int) else size.get("shortest_edge") or size["height"]
    return Preprocessing(side, pixels["image_mean"], pixels["image_std"])


def _origin(name: str, data: str, pixels: Preprocessing) -> Origin:
    origin = default_origin(data, Augment(padding=pixels.image_size // 10, jitter=0.0, flip=True))
    origin.update({"imported": name, "zoom": _ZOOM})
    return origin
