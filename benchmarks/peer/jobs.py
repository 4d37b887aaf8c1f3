"""The peer's side of each benchmark."""

import itertools
import json
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from ml_collections import ConfigDict

from benchmarks.data import base_split, noise_counts
from benchmarks.harness import Figures, Job
from benchmarks.peer.data import Augmenter, Views, loader
from benchmarks.peer.evaluation import Episodes, accuracy
from benchmarks.peer.forms import DEVICE, FORMS
from benchmarks.peer.network import Network
from benchmarks.peer.training import Trainer
from fsl_jax import migrations
from fsl_jax.data.datasets import open_data


def step(form: str, config: ConfigDict, size: int, steps: int) -> Job:
    """The views are ready-made and on the device, so these steps pay nothing for data."""
    counts = noise_counts(config)
    trainer = Trainer(config, FORMS[form], classes=len(counts), images=int(counts.sum()))
    shape = config.batch_size, 16 if trainer.ier else 1
    views = trainer.form.images(torch.randn(*shape, 3, size, size)).unflatten(0, shape)
    rows = torch.arange(config.batch_size, device=DEVICE)

    def run(steps: int = steps) -> Figures:
        losses = [trainer.step(views, rows % len(counts), rows) for _ in range(steps)]
        assert losses[-1].isfinite()
        return {"count": steps * shape[0] * shape[1]}

    return Job(lambda: run(1), run, _device)


def epoch(form: str, config: ConfigDict) -> Job:
    split = base_split(config)
    trainer = Trainer(config, FORMS[form], classes=len(split.classes), images=len(split.images))
    augmenter = Augmenter(config.data.mean, config.data.std, config.augment.padding)
    views = Views(split, augmenter, ier=trainer.ier)
    batches = loader(views, batch_size=config.batch_size, shuffle=True, drop_last=True)

    def run() -> Figures:
        losses = [trainer.step(*batch) for batch in batches]
        assert losses[-1].isfinite()
        return {"count": len(batches) * config.batch_size * (16 if trainer.ier else 1)}

    return Job(lambda: trainer.step(*next(iter(batches))).item(), run, _device)


def evaluation(form: str, workdir: Path, episodes: int, timed: int) -> Job:
    """A round is `timed` episodes at 1 and 5 shots, and counts as that share of `episodes`."""
    # Not by `load_model`: a process that has started JAX cannot safely fork loader workers.
    model = json.loads((workdir / "model" / "model.json").read_text())
    architecture = migrations.model(model)["architecture"]
    widths = architecture["arguments"]["widths"]
    network = Network(widths, len(model["classes"]), ier=False)
    network.take(safetensors.numpy.load_file(workdir / "model" / "weights.safetensors"))
    network = FORMS[form].place(network).eval()
    origin, pixels = model["origin"], model["preprocessing"]
    augmenter = Augmenter(pixels["mean"], pixels["std"], origin["support"]["augment"]["padding"])
    split = open_data(origin["data"]["name"], None).split("test")
    tasks = loader(Episodes(split, augmenter, shots=[1, 5] * timed), batch_size=None)

    def run() -> Figures:
        one, five = np.reshape([accuracy(network, FORMS[form], *task) for task in tasks], (-1, 2)).T
        return {"count": timed / episodes, "1-shot": one.mean(), "5-shot": five.mean()}

    def warm_up() -> None:
        for task in itertools.islice(tasks, 2):
            accuracy(network, FORMS[form], *task)

    return Job(warm_up, run, _device)


def _device() -> tuple[str, int | None]:
    if DEVICE == "cuda":
        name, peak = torch.cuda.get_device_name(), torch.cuda.max_memory_allocated()
    else:
        name, peak = "cpu", None
    return f"{name}, PyTorch {torch.__version__}", peak
