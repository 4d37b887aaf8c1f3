"""A run's scores: on the validation classes while it trains, and on the test classes at its end."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from ml_collections import ConfigDict

from fsl_jax import hosts, migrations
from fsl_jax.data.split import Split
from fsl_jax.data.store import Store
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.evaluate import measure, protocol_for
from fsl_jax.evaluation.protocol import (
    AnyProtocol,
    WholeSplit,
    episode_protocol,
)
from fsl_jax.evaluation.results import Results, read_results, result_key, write_results
from fsl_jax.evaluation.scoring import score_rows
from fsl_jax.models.model import Model
from fsl_jax.training.loop import Validation
from fsl_jax.training.state import TrainState


@dataclasses.dataclass(frozen=True)
class Scores:
    """Scores a model that learns from `base`, as `config.eval` says."""

    config: ConfigDict
    store: Store
    base: Split
    path: Path  # The test results are stored in this file.

    @property
    def protocol(self) -> AnyProtocol:
        return protocol_for(self.store, self.base.classes, episode_protocol(self.config))

    def check(self) -> None:
        """Refuses data that is too small for the scores, before any time is spent."""
        if self.config.eval.episodes:
            for part in self.store.scored("test").values():
                self.protocol.check(part)
            if split := self._validation_images():
                self.protocol.check(split)

    def held_out(self) -> Split | None:
        """The validation classes, unless there are none, they are trained on, or scoring is off."""
        usable = self.config.eval.episodes and not self.config.data.train_on_val
        return self.store.for_episodes("val") if usable and "val" in self.store.splits else None

    def validation(self, model_of: Callable[[TrainState], Model]) -> Validation | None:
        """Scores the validation classes for the log. The last model is kept whatever they say."""
        if not (split := self._validation_images()):
            return None

        def validate(state: TrainState) -> dict[str, float]:
            rows = score_rows(Encoder((model_of(state),)), split, episode_protocol(self.config))
            return {
                f"val_{row['shots']}shot" if row["shots"] else "val_uneven": row["accuracy"]
                for row in rows
            }

        steps_per_epoch = len(self.base.images) // self.config.batch_size
        return Validation(self.config.eval.every * steps_per_epoch, validate)

    def stored(self, model: Model) -> Results | None:
        """The model's results on the test classes, if they are stored already."""
        key = result_key(Encoder((model,)), self.store.identity, "test", self.protocol)
        results = read_results(self.path, key)
        if results and self.store.own and migrations.scored_duplicates(results):
            return None
        complete = results and ("untrained" in results) == self.config.eval.untrained
        return results if complete else None

    def test(self, model: Model, untrained: Callable[[], Model]) -> Results:
        """Scores the test classes, and stores the results."""
        results = measure(Encoder((model,)), self.store, "test", self.protocol)
        if self.config.eval.untrained:
            before = measure(Encoder((untrained(),)), self.store, "test", self.protocol)
            results["untrained"] = before["scores"]
        hosts.on_lead(lambda: write_results(self.path, results))
        return results

    def _validation_images(self) -> Split | None:
        protocol, most = self.protocol, self.config.eval.val_images_per_class
        if not self.config.eval.every or isinstance(protocol, WholeSplit):
            return None
        split = self.held_out()
        return split and split.first(most and max(most, protocol.images_per_class))


def training_splits(config: ConfigDict) -> list[str]:
    return ["train", "val"] if config.data.train_on_val else ["train"]
