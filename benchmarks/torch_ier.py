"""The peer: IER's network and step in plain float32 PyTorch, with default settings.

It is handed ready-made copies, so unlike ours it pays nothing for augmentation.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def conv_norm(before: int, after: int, size: int) -> nn.Module:
    conv = nn.Conv2d(before, after, size, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after))


def head(width: int, outputs: int) -> nn.Module:
    def hidden() -> list[nn.Module]:
        return [nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(inplace=True)]

    return nn.Sequential(*hidden(), *hidden(), nn.Linear(width, outputs))


class DropBlock(nn.Module):
    def forward(self, x: Tensor, rate: float = 0.1, block: int = 2) -> Tensor:
        n, channels, side, _ = x.shape
        places = side - block + 1
        seeds = torch.rand(n, channels, places, places) < rate * side**2 / (block * places) ** 2
        kept = 1 - F.max_pool2d(F.pad(seeds.float(), (block - 1,) * 4), block, stride=1)
        return x * kept * (kept.numel() / kept.sum())


class Block(nn.Module):
    def __init__(self, before: int, width: int, drop: nn.Module):
        super().__init__()
        activation = nn.LeakyReLU(0.1, inplace=True)
        self.body = nn.Sequential(
            conv_norm(before, width, 3),
            activation,
            conv_norm(width, width, 3),
            activation,
            conv_norm(width, width, 3),
        )
        self.shortcut = conv_norm(before, width, 1)
        self.end = nn.Sequential(activation, nn.MaxPool2d(2), drop)

    def forward(self, x: Tensor) -> Tensor:
        return self.end(self.body(x) + self.shortcut(x))


def make_step(
    widths: tuple[int, ...], *, batch: int, copies: int, classes: int, rows: int, negatives: int
) -> tuple[Callable[[], float], int]:
    """A function that trains one step and returns its loss, and the number of parameters."""
    drops = [nn.Dropout(0.1), nn.Dropout(0.1), DropBlock(), DropBlock()]
    blocks = [Block(*pair, drop) for pair, drop in zip(pairwise((3, *widths)), drops, strict=True)]
    backbone = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    heads = [nn.Linear(widths[-1], classes), head(widths[-1], copies), head(widths[-1], 64)]
    parameters = list(nn.ModuleList([backbone, *heads]).parameters())
    optimizer = torch.optim.SGD(parameters, lr=0.05, momentum=0.9, weight_decay=5e-4)
    bank = F.normalize(torch.randn(rows, 64))
    images = torch.randn(batch * copies, 3, 32, 32)
    labels = torch.randint(classes, (batch,)).repeat_interleave(copies)
    transforms = torch.arange(copies).repeat(batch)

    def step() -> float:
        own, others = torch.randperm(rows)[: batch + negatives].split([batch, negatives])
        features = backbone(images)
        class_logits, transform_logits, invariant = (h(features) for h in heads)
        invariant = invariant.view(batch, copies, -1)
        v = F.normalize(invariant, dim=-1)
        past = F.normalize(bank[own])[:, None]
        positive = (v * torch.cat([past, v[:, :1].expand(-1, copies - 1, -1)], 1)).sum(-1)
        negative = (v @ F.normalize(bank[others]).T).logsumexp(-1)
        loss = (
            F.cross_entropy(class_logits, labels)
            + F.cross_entropy(transform_logits, transforms)
            + F.softplus(negative - positive).mean()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        bank[own] = 0.99 * bank[own] + 0.01 * invariant[:, 0].detach()
        return loss.item()

    return step, sum(p.numel() for p in parameters)
