"""The weights of transformers' and timm's transformers, with our names and order of axes."""

import math
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import safe_open

FILE = "model.safetensors"
State = dict[str, np.ndarray]  # Flat, with names such as "3/up/weight", in PyTorch's order of axes.

# These are applied in turn. Each has the names of DINOv2, ViT, SigLIP and timm.
_NAMES = [
    (r"^(dinov2\w*|vit)\.", ""),
    (r"^(encoder\.layers?|blocks)\.", ""),
    (r"^head\.(?=attention|layernorm|mlp|probe)", "pool."),
    (r"^(embeddings\.patch_embedding(s\.projection)?|patch_embed\.proj)\.", "patches."),
    (r"^(embeddings\.position_embedding(s|\.weight)|pos_embed)$", "positions.weight"),
    (r"^(embeddings\.)?(cls|reg)\w*_tokens?$", r"\2"),
    (r"^(layernorm|post_layernorm|final_layer_norm)\.", "norm."),
    (r"\.(norm1|layernorm_before|layer_norm1)\.", ".norm_1."),
    (r"\.(norm2|layernorm_after|layer_norm2|layernorm)\.", ".norm_2."),
    (r"\.(attention\.attention\.query|self_attn\.q_proj)\.", ".query."),
    (r"\.(attention\.attention\.key|self_attn\.k_proj)\.", ".key."),
    (r"\.(attention\.attention\.value|self_attn\.v_proj)\.", ".value."),
    (r"\.(attention\.in_proj_|attn\.qkv\.)", ".qkv."),
    (r"\.(attention\.output\.dense|(self_attn|attention)\.out_proj|attn\.proj)\.", ".output."),
    (r"\.(mlp\.fc1|intermediate\.dense)\.", ".up."),
    (r"\.(mlp\.fc2|output\.dense)\.", ".down."),
    (r"\.(layer_scale|ls)(\d)\.\w+", r".scale_\2"),
    (r"\.", "/"),
]
_LAYERS = "norm_1", "query", "key", "value", "output", "norm_2", "up", "down"
# What transformers assumes if a config leaves it out.
_DEFAULTS: dict[str, Any] = {
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu",
}
_OWN_DEFAULTS: dict[str, dict[str, Any]] = {
    "vit": {"layer_norm_eps": 1e-12},
    "siglip": {"hidden_act": "gelu_pytorch_tanh"},
}
_IS_TANH = {"gelu": False, "gelu_pytorch_tanh": True, "gelu_new": True}


def read(folder: Path, prefix: str = "", *, without: str = "mask_token") -> State:
    """The weights whose names start with `prefix`, in float32."""
    state = {}
    with safe_open(folder / FILE, "numpy") as file:
        for key in file.offset_keys():
            if not key.startswith(prefix) or without in key:
                continue
            name, value = key.removeprefix(prefix), np.asarray(file.get_tensor(key), np.float32)
            for pattern, replacement in _NAMES:
                name = re.sub(pattern, replacement, name)
            parts = ("query", "key", "value") if "qkv" in name else ("",)
            for part, piece in zip(parts, np.split(value, len(parts)), strict=True):
                state[name.replace("qkv", part)] = piece
    return state


def layer_settings(kind: str, config: dict[str, Any]) -> dict[str, Any]:
    """Those arguments of a `Layer` that the weights' shapes do not show."""
    config = _DEFAULTS | _OWN_DEFAULTS.get(kind, {}) | config
    return {
        "attention_heads": config["num_attention_heads"],
        "epsilon": config["layer_norm_eps"],
        "tanh_gelu": _IS_TANH[config["hidden_act"]],
    }


def depth(state: State) -> int:
    return sum(bool(re.fullmatch(r"\d+/up/bias", name)) for name in state)


def layer(state: State, name: str) -> State:
    """Takes a linear layer or a LayerNorm out of `state`."""
    weight, bias = state.pop(f"{name}/weight"), state.pop(f"{name}/bias")
    if weight.ndim == 1:
        return {"scale": weight, "bias": bias}
    kernel = weight.transpose(*range(2, weight.ndim), 1, 0).reshape(-1, len(bias))
    return {"kernel": np.ascontiguousarray(kernel), "bias": bias}


def blocks(state: State) -> dict[str, Any]:
    """Takes the parameters of `run_blocks` out of `state`."""
    ones = np.ones_like(state["norm/bias"])  # Only DINOv2 has learnt scales.
    *earlier, last = (
        {name: layer(state, f"{number}/{name}") for name in _LAYERS}
        | {name: state.pop(f"{number}/{name}", ones) for name in ("scale_1", "scale_2")}
        for number in range(depth(state))
    )
    stacked = {"blocks": jax.tree.map(lambda *x: np.stack(x), *earlier)} if earlier else {}
    return stacked | {"last_block": last, "norm": layer(state, "norm")}


def image_tower(state: State) -> tuple[dict[str, int], dict[str, Any]]:
    """Takes a `VisionTransformer`'s parameters out of `state`, and gives their sizes first."""
    width, _, patch, _ = state["patches/weight"].shape
    positions = state.pop("positions/weight").reshape(-1, width)
    grid = math.isqrt(len(positions))
    sizes = {"width": width, "depth": depth(state), "patch": patch, "grid": grid}
    sizes |= {"mlp_width": len(state["0/up/bias"]), "extra_tokens": 0}
    own, positions = np.split(positions, [len(positions) - grid**2])
    params = blocks(state) | {"patches": layer(state, "patches")}
    params["positions"] = positions.reshape(grid, grid, width)
    if "cls" in state:  # Its position never changes, so it is added here, once.
        tokens = [state.pop("cls")[0] + own.sum(axis=0), *state.pop("reg", ())]
        params["extra_tokens"] = np.concatenate(tokens)
        sizes["extra_tokens"] = len(params["extra_tokens"])
    else:
        params["pool"] = {name: layer(state, f"pool/{name}") for name in _LAYERS[1:]}
        params["pool"]["probe"] = state.pop("pool/probe").ravel()
    return sizes, params
