"""The train step of `rfs`, `ier`, `ier_distill` and `osd`, as their configs describe them."""

import numpy as np
import torch
from ml_collections import ConfigDict
from torch import Tensor
from torch.nn import functional as F

from benchmarks.peer.forms import DEVICE, Form
from benchmarks.peer.network import Network


class Trainer:
    def __init__(self, config: ConfigDict, form: Form, *, classes: int, images: int):
        self.config, self.form = config, form
        self.weights = {name: weight for name, weight in config.loss.items() if weight}
        self.ier = "invariance" in self.weights

        def network() -> Network:
            model = config.model
            return form.place(
                Network(model.widths, classes, ier=self.ier, drop_rate=model.drop_rate)
            )

        self.student, self.teacher = network(), None
        if config.teacher.kind != "none":
            self.teacher = network().requires_grad_(False).train(config.teacher.kind == "ema")
            self.averaged = _floats(self.teacher), _floats(self.student)
        self.temperature = config.teacher.temperature
        self.bank = F.normalize(torch.randn(images, 64, device=DEVICE))
        sgd = config.optimizer
        self.optimizer = torch.optim.SGD(
            self.student.parameters(),
            sgd.learning_rate,
            sgd.momentum,
            weight_decay=sgd.weight_decay,
            fused=form.compiled or None,
        )
        self.objective = torch.compile(self._objective) if form.compiled else self._objective

    def step(
        self, views: Tensor, labels: Tensor, rows: Tensor, negatives: Tensor | None = None
    ) -> Tensor:
        """Trains on [B, M, 3, H, W] normalised views, and returns the loss without waiting."""
        copies, views = views.shape[1], self.form.images(views)
        labels, rows = (x.to(DEVICE, non_blocking=True) for x in (labels, rows))
        targets = labels.repeat_interleave(copies)
        if self.config.cutmix.share:
            views, targets = self._cutmix(views, targets)
        if self.ier and negatives is None:
            order = torch.randperm(len(self.bank), device=DEVICE)
            negatives = order[: self.config.invariance.negatives]
        loss, outputs = self.objective(views, targets, rows, negatives)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        with torch.no_grad():
            if self.ier:
                self.bank[rows] = 0.99 * self.bank[rows] + 0.01 * outputs["invariant"][::copies]
            if self.config.teacher.kind == "ema":
                share = 1 - self.config.teacher.decay
                torch._foreach_lerp_(*self.averaged, share)
        return loss.detach()

    def _objective(
        self, views: Tensor, targets: Tensor, rows: Tensor, negatives: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        with self.form.autocast():
            with torch.no_grad():
                taught = None if self.teacher is None else self.teacher(views)
            outputs = self.student(views)
        terms = {"class": F.cross_entropy(outputs["class_logits"], targets)}
        if self.ier:
            transforms = torch.arange(16, device=DEVICE).repeat(len(rows))
            terms["equivariance"] = F.cross_entropy(outputs["transform_logits"], transforms)
            v = F.normalize(outputs["invariant"]).view(len(rows), 16, -1)
            past = F.normalize(self.bank[rows])[:, None]
            positive = (v * torch.cat([past, v[:, :1].expand(-1, 15, -1)], 1)).sum(-1)
            negative = (v @ F.normalize(self.bank[negatives]).T).logsumexp(-1)
            terms["invariance"] = F.softplus(negative - positive).mean()
        for name in self.weights:
            kind, _, output = name.partition("_")
            if kind == "kl":
                q, p = (
                    (o[f"{output}_logits"] / self.temperature).log_softmax(-1)
                    for o in (outputs, taught)
                )
                divergence = F.kl_div(q, p, reduction="batchmean", log_target=True)
                terms[name] = self.temperature**2 * divergence
            elif kind == "mse":
                terms[name] = F.mse_loss(outputs[output], taught[output])
        return sum(weight * terms[name] for name, weight in self.weights.items()), outputs

    def _cutmix(self, views: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        rng, size, alpha = np.random.default_rng(), views.shape[-1], self.config.cutmix.alpha
        half = size * np.sqrt(1 - rng.beta(alpha, alpha)) / 2
        edges = (rng.uniform(0, size, (2, 1)) + np.array([-half, half])).clip(0, size).astype(int)
        box = (..., *(slice(*pair) for pair in edges))
        partners = torch.randperm(len(views), device=DEVICE)
        views = views.clone()
        views[box] = views[box][partners]
        own = F.one_hot(labels, self.student.classifier.output.out_features).float()
        return views, own.lerp(own[partners], float(np.diff(edges).prod() / size**2))


def _floats(network: Network) -> list[Tensor]:
    return [x for x in (*network.parameters(), *network.buffers()) if x.is_floating_point()]
