"""The progress bar, and the speed that is logged."""

import collections
import time

import jax
from tqdm.auto import tqdm

from fsl_jax.training.step import Metrics


class Progress:
    """A bar of the steps that the device has finished, while the host runs ahead of it."""

    def __init__(self, title: str, first: int, last: int, images_per_step: int):
        self.bar = tqdm(desc=title, initial=first, total=last, unit="step", smoothing=0.05)
        self._images_per_step = images_per_step
        self._running: collections.deque[Metrics] = collections.deque()
        self._step = self._since_step = first
        self._since = time.perf_counter()
        self._shown: dict[str, str] = {}

    def add(self, metrics: Metrics) -> None:
        """Notes a step that has been dispatched. Never waits."""
        while self._running and self._running[0]["loss"].is_ready():  # type: ignore[attr-defined]
            self._running.popleft()
            self.bar.update()
        self._running.append(metrics)
        self._step += 1

    def wait(self) -> dict[str, float]:
        """Waits for every step, and returns the last one's metrics with the speed."""
        while self._running:
            metrics = jax.block_until_ready(self._running.popleft())
            self.bar.update()
        line = {name: float(value) for name, value in metrics.items()}
        images = (self._step - self._since_step) * self._images_per_step
        return line | {"images_per_second": images / (time.perf_counter() - self._since)}

    def restart(self, line: dict[str, float]) -> None:
        """Shows a logged line, and starts timing the next."""
        self._shown["loss"] = f"{line['loss']:.2f}"
        self._shown["images/s"] = f"{line['images_per_second']:.0f}"
        self._shown |= {key: f"{line[key]:.1f}" for key in line if key.startswith("val_")}
        self.bar.set_postfix(self._shown)
        self._since_step, self._since = self._step, time.perf_counter()
