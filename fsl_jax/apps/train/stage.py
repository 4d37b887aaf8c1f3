"""One network's training, in a workdir of its own: fit, export, score."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from fsl_jax import hosts, outputs
from fsl_jax.apps.train.pretrained import in_class_order
from fsl_jax.data.augment import Augment
from fsl_jax.data.split import Split, join
from fsl_jax.data.store import Store
from fsl_jax.errors import InputError
from fsl_jax.evaluation.calibration import best_margin
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.evaluate import measure, protocol_for
from fsl_jax.evaluation.features import plain_features
from fsl_jax.evaluation.overlap import training_hashes
from fsl_jax.evaluation.protocol import AnyProtocol, Protocol, UnevenProtocol, WholeSplit, episodic
from fsl_jax.evaluation.results import Results, read_results, result_key, write_results
from fsl_jax.evaluation.scoring import score
from fsl_jax.methods.teachers import FrozenTeacher
from fsl_jax.models.export import load_model, save_model
from fsl_jax.models.model import Model
from fsl_jax.training.loop import Validate, fit
from fsl_jax.training.recipe import Recipe, make_recipe
from fsl_jax.training.state import TrainState, initial_state

_IMAGES_PER_CLASS_TO_DESCRIBE = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """Trains by `config`, whose `teacher.path` is read only when the stage is reached."""

    config: ConfigDict
    workdir: Path
    store: Store
    start: Model | None = None  # What `config.init` names.

    @functools.cached_property
    def base(self) -> Split:
        """The images to train on."""
        most = self.config.data.images_per_class
        return join([self.store.split(name).first(most) for name in self._splits])

    @functools.cached_property
    def recipe(self) -> Recipe:
        path = self.config.teacher.path
        teacher = load_model(path, dtype=self.config.dtype) if path else None
        teacher = teacher and in_class_order(teacher, self.base, self.store.name)
        return make_recipe(self.config, self.base, teacher, self.start)

    def check_scoring(self) -> None:
        """Refuses data that is too small for the scores, before any time is spent."""
        if self.config.eval.episodes:
            for part in self.store.scored("test").values():
                self._protocol.check(part)
            self._validation()

    def run(self, title: str) -> Results | None:
        """Does whatever is left to do. Returns the test results, unless scoring is off."""
        model = self.finished_model() or self._train(title)
        if not self.config.eval.episodes:
            return None
        return self.finished_results(model) or self._score(model)

    def finished_model(self) -> Model | None:
        """The exported model, if it is whole and the one that this stage would export."""
        last_step = self.recipe.last_step
        try:
            model = load_model(self.workdir / "model")
        except InputError:
            return None
        # At step 0 there is nothing to lose, so the workdir may have been another config's.
        return model if last_step and model.origin == self._origin(last_step) else None

    def finished_results(self, model: Model) -> Results | None:
        """The model's stored results on the test classes, if they are by this config's protocol."""
        key = result_key(Encoder((model,)), self.store.identity, "test", self._protocol)
        results = read_results(self.workdir / "results.json", key)
        if results and self.store.own and "overlap_known" not in results["data"]:
            return None  # Version 0.2.0 scored the duplicates among a user's images too.
        return (
            results if results and ("untrained" in results) == self.config.eval.untrained else None
        )

    def _train(self, title: str) -> Model:
        validate = self._validation() if self.config.eval.episodes else None
        model = self._described(
            self._model(fit(self.recipe, self.base, self.workdir, validate, title))
        )

        def export() -> None:
            path = self.workdir / "results.json"
            if path.exists() and not self.finished_results(model):  # They are an earlier model's.
                outputs.keep_earlier(path)
            save_model(model, self.workdir / "model")

        hosts.on_lead(export)
        hosts.all_see(self.workdir / "model" / "model.json")  # The next stage reads it.
        return model

    def _described(self, model: Model) -> Model:
        """With the mean and the margin that `classify` uses."""
        encoder, margin = Encoder((model,)), None
        mean = plain_features(encoder, self.base.first(_IMAGES_PER_CLASS_TO_DESCRIBE)).mean(axis=0)
        if self._held_out and self.config.eval.episodes:
            sample = self.store.for_episodes("val").first(_IMAGES_PER_CLASS_TO_DESCRIBE)
            margin = best_margin(plain_features(encoder, sample) - mean, sample.counts)
        hashes = training_hashes(self.base, self._borrowed)
        return dataclasses.replace(model, base_mean=mean, margin=margin, image_hashes=hashes)

    def _score(self, model: Model) -> Results:
        results = measure(Encoder((model,)), self.store, "test", self._protocol)
        if self.config.eval.untrained:
            untrained = Encoder((self._model(initial_state(self.recipe)),))
            results["untrained"] = measure(untrained, self.store, "test", self._protocol)["scores"]
        hosts.on_lead(lambda: write_results(self.workdir / "results.json", results))
        return results

    def _validation(self) -> Validate | None:
        """Scores on validation classes. That is only logged: the last model is the one kept."""
        protocol, settings = self._protocol, self.config.eval
        if not settings.every or not self._held_out or isinstance(protocol, WholeSplit):
            return None
        most = settings.val_images_per_class
        split = self.store.for_episodes("val").first(most and max(most, protocol.images_per_class))
        protocol.check(split)

        def validate(state: TrainState) -> dict[str, float]:
            scores = score(Encoder((self._model(state),)), split, protocol)
            return {
                f"val_{row['shots']}shot" if row["shots"] else "val_uneven": row["accuracy"]
                for row in scores
            }

        return validate

    @property
    def _held_out(self) -> bool:
        return "val" in self.store.splits and "val" not in self._splits

    @property
    def _splits(self) -> list[str]:
        return ["train", "val"] if self.config.data.train_on_val else ["train"]

    @property
    def _protocol(self) -> AnyProtocol:
        return protocol_for(self.store, self.base.classes, episode_protocol(self.config))

    @property
    def _scores_teacher(self) -> bool:
        return self.config.teacher.kind == "ema" and self.config.teacher.scored

    @property
    def _borrowed(self) -> tuple[Model | None, ...]:
        teacher = self.recipe.teacher
        return self.start, teacher.model if isinstance(teacher, FrozenTeacher) else None

    def _model(self, state: TrainState) -> Model:
        scored = state.teacher if self._scores_teacher else state.variables
        variables = jax.tree.map(np.array, jax.device_get(scored))  # A model is each host's own.
        recipe, origin = self.recipe, self._origin(int(state.step))
        return Model(recipe.network, variables, recipe.preprocessing, self.base.classes, origin)

    def _origin(self, step: int) -> dict[str, Any]:
        protocol, borrowed = episode_protocol(self.config), self._borrowed
        seen = {name for model in borrowed if model for name in model.seen} - {*self.base.classes}
        return ({"also_seen": sorted(seen)} if seen else {}) | {
            "data": self.store.identity,
            "splits": self._splits,
            "views": self.config.views,
            "step": step,
            "generation": self.recipe.generation,
            "weights": "teacher" if self._scores_teacher else "student",
            "dtype": self.config.dtype,
            "support": {
                "copies": protocol.support_copies,
                "augment": dataclasses.asdict(protocol.support_augment),
            },
        }


def episode_protocol(config: ConfigDict) -> Protocol | UnevenProtocol:
    """What `config.eval` describes."""
    jitter = config.augment.jitter if config.eval.support_jitter else 0.0
    return episodic(
        **{key: config.eval[key] for key in ("ways", "shots", "queries", "seed", "support_copies")},
        uneven=True,
        episodes=config.eval.episodes or 1,  # Checked even if unused: the exported model keeps it.
        support_augment=dataclasses.replace(Augment(**config.augment), jitter=jitter),
    )
