"""ResNet-12 and its heads, with our names for the layers so that it can take our weights."""

from collections import OrderedDict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self, before: int, width: int):
        super().__init__()
        layers = ("1", before, 3), ("2", width, 3), ("3", width, 3), ("shortcut", before, 1)
        for name, inputs, size in layers:
            conv = nn.Conv2d(inputs, width, size, padding=size // 2, bias=False)
            nn.init.kaiming_normal_(conv.weight, mode="fan_out")
            self.add_module(f"conv_{name}", conv)
            self.add_module(f"norm_{name}", nn.BatchNorm2d(width))

    def forward(self, x: Tensor) -> Tensor:
        y = F.leaky_relu_(self.norm_1(self.conv_1(x)), 0.1)
        y = F.leaky_relu_(self.norm_2(self.conv_2(y)), 0.1)
        y = self.norm_3(self.conv_3(y))
        y += self.norm_shortcut(self.conv_shortcut(x))
        return F.max_pool2d(F.leaky_relu_(y, 0.1), 2)


def drop_block(x: Tensor, rate: float, block: int) -> Tensor:
    side = x.shape[-1]
    block = min(block, side)
    places = side - block + 1
    seeds = torch.rand_like(x[..., :places, :places], dtype=torch.float32)
    seeds = (seeds < rate * side**2 / (block * places) ** 2).to(x.dtype)
    kept = 1 - F.max_pool2d(F.pad(seeds, (block - 1,) * 4), block, stride=1)
    return x * kept * (kept.numel() / kept.sum(dtype=torch.float32))


def head(width: int, outputs: int, hidden_layers: int) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number in range(1, hidden_layers + 1):
        layers[f"linear_{number}"] = nn.Linear(width, width)
        layers[f"norm_{number}"] = nn.BatchNorm1d(width)
        layers[f"relu_{number}"] = nn.ReLU(inplace=True)
    layers["output"] = nn.Linear(width, outputs)
    return nn.Sequential(layers)


class Network(nn.Module):
    """With `ier`, it has the equivariance and invariance heads too."""

    def __init__(self, widths: tuple[int, ...], classes: int, *, ier: bool, drop_rate: float = 0):
        super().__init__()
        self.ier, self.drop_rate = ier, drop_rate
        pairs = enumerate(pairwise((3, *widths)), start=1)
        self.backbone = nn.ModuleDict({f"block_{n}": Block(*pair) for n, pair in pairs})
        self.classifier = head(widths[-1], classes, 0)
        if ier:
            self.equivariance_head = head(widths[-1], 16, 2)
            self.invariance_head = head(widths[-1], 64, 2)

    def features(self, x: Tensor) -> Tensor:
        block = max(x.shape[-1] // 16, 1)
        for number, layer in enumerate(self.backbone.values(), start=1):
            x = layer(x)
            if self.training and self.drop_rate:
                rate = self.drop_rate
                x = F.dropout(x, rate) if number <= 2 else drop_block(x, rate, block)
        return x.mean((2, 3))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        features = self.features(x)
        outputs = {"features": features, "class_logits": self.classifier(features)}
        if self.ier:
            outputs["transform_logits"] = self.equivariance_head(features)
            outputs["invariant"] = self.invariance_head(features)
        return {name: value.float() for name, value in outputs.items()}

    def take(self, weights: Mapping[str, Any]) -> None:
        """Copies in fsl_jax's, named as in an exported model. They must cover every layer here."""
        tensors = {}
        for name, value in weights.items():
            _, *layers, leaf = name.split("/")
            array = np.asarray(value)
            array = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T
            tensors[".".join([*layers, _LEAVES.get(leaf, leaf)])] = torch.tensor(array)
        missing, _ = self.load_state_dict(tensors, strict=False)
        assert not missing, missing


_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
