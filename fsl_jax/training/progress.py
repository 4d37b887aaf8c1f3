"""The progress bar, and the speed that is logged."""

import collections
import time
from collections.abc import Iterable, Iterator

import jax
from tqdm.auto import tqdm

from fsl_jax import hosts
from fsl_jax.methods.method import Metrics
from fsl_jax.training.multistep import DIVERGED_AT


class Progress:
    """A bar of the steps that the device has finished, while the host keeps a call ahead of it."""

    def __init__(self, title: str, first: int, last: int, images_per_step: int):
        self.bar = tqdm(
            desc=title, initial=first, total=last, unit="step", disable=not hosts.is_lead()
        )
        self._images_per_step = images_per_step
        self._running: collections.deque[tuple[int, Metrics]] = collections.deque()
        self._step = self._since_step = first
        self._since, self._starved = time.perf_counter(), 0.0
        self._shown: dict[str, str] = {}

    def timed[T](self, loader: Iterable[T]) -> Iterator[T]:
        """Passes on what `loader` yields, and counts each wait that ends with the device idle."""
        start = time.perf_counter()
        for item in loader:
            if all(metrics["loss"].is_ready() for _, metrics in self._running):  # type: ignore[attr-defined]
                self._starved += time.perf_counter() - start
            yield item
            start = time.perf_counter()

    def add(self, step: int, metrics: Metrics) -> None:
        """Notes a call that will reach `step`. With it queued, waits for the one before."""
        self._running.append((step, metrics))
        if len(self._running) > 1:
            self._finish()

    def wait(self) -> dict[str, float]:
        """Waits for the last call, and returns its metrics with the speed."""
        line = {name: float(value) for name, value in jax.device_get(self._finish()).items()}
        images = (self._step - self._since_step) * self._images_per_step
        seconds = time.perf_counter() - self._since
        return line | {"images_per_second": images / seconds, "data_wait": self._starved / seconds}

    def drain(self) -> None:
        """Waits for the last call, if it is still running."""
        if self._running:
            self._finish()

    def show(self, line: dict[str, float]) -> None:
        """Puts a logged line beside the bar."""
        self._shown["loss"] = f"{line['loss']:.2f}"
        self._shown["images/s"] = f"{line['images_per_second']:.0f}"
        self._shown |= {key: f"{line[key]:.1f}" for key in line if key.startswith("val_")}
        self.bar.set_postfix(self._shown)

    def restart(self) -> None:
        """Starts timing the next line."""
        self._since_step, self._since, self._starved = self._step, time.perf_counter(), 0.0

    def _finish(self) -> Metrics:
        step, metrics = self._running.popleft()
        if bad := int(metrics.pop(DIVERGED_AT)):  # This waits for the call.
            raise FloatingPointError(
                f"the loss is not finite at step {bad}. Try a lower learning rate."
            )
        self.bar.update(step - self._step)
        self._step = step
        return metrics
