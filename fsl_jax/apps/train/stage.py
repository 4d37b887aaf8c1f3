"""One network's training, in a workdir of its own: it trains, exports and scores."""

import dataclasses
import functools
from pathlib import Path

from ml_collections import ConfigDict

from fsl_jax import hosts, outputs
from fsl_jax.apps.train.describe import origin_of, with_statistics
from fsl_jax.apps.train.pretrained import in_class_order
from fsl_jax.apps.train.scores import Scores, training_splits
from fsl_jax.data.split import Split, join
from fsl_jax.data.store import Store
from fsl_jax.errors import InputError
from fsl_jax.evaluation.results import Results
from fsl_jax.models.export import read_model, save_model
from fsl_jax.models.model import Model
from fsl_jax.models.origin import Origin
from fsl_jax.training.fit import to_model
from fsl_jax.training.loop import run_steps
from fsl_jax.training.recipe import Recipe, count_steps, make_recipe
from fsl_jax.training.saved import load_model
from fsl_jax.training.state import TrainState, initial_state


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """Trains by `config`, whose `teacher.path` is read only when the stage is reached."""

    config: ConfigDict
    workdir: Path
    store: Store
    begins_from: Model | Path | None = None  # `config.init`'s model, or the stage before.

    @functools.cached_property
    def start(self) -> Model | None:
        given = self.begins_from
        return given if given is None or isinstance(given, Model) else load_model(given)

    @property
    def steps(self) -> int:
        return count_steps(self.config, len(self.base.images))

    @functools.cached_property
    def base(self) -> Split:
        """The images to train on."""
        most = self.config.data.images_per_class
        return join([self.store.split(name).first(most) for name in training_splits(self.config)])

    @functools.cached_property
    def teacher(self) -> Model | None:
        if not (path := self.config.teacher.path):
            return None
        return in_class_order(load_model(path, dtype=self.config.dtype), self.base, self.store.name)

    @functools.cached_property
    def recipe(self) -> Recipe:
        return make_recipe(self.config, self.base, self.teacher, self.start)

    @property
    def scores(self) -> Scores:
        return Scores(self.config, self.store, self.base, self.workdir / "results.json")

    def run(self, title: str) -> Results | None:
        """Does whatever is left to do. Returns the test results, unless scoring is off."""
        model = self.finished_model() or self._train(title)
        if not self.config.eval.episodes:
            return None
        return self.scores.stored(model) or self.scores.test(model, self._untrained)

    def finished_model(self) -> Model | None:
        """The exported model, if it is whole and is the one that this stage would export."""
        steps = self.steps
        try:
            model = read_model(self.workdir / "model")
        except InputError:
            return None
        # At step 0 there is nothing to lose, so the workdir may have been another config's.
        return model if steps and model.origin == self._origin(steps) else None

    def _train(self, title: str) -> Model:
        state = run_steps(self.recipe, self.workdir, self.scores.validation(self._model), title)
        pretrained = self.start, self.teacher
        model = with_statistics(self._model(state), self.base, self.scores.held_out(), pretrained)

        def export() -> None:
            path = self.scores.path
            if path.exists() and not self.scores.stored(model):  # They are an earlier model's.
                outputs.keep_earlier(path)
            save_model(model, self.workdir / "model")

        hosts.on_lead(export)
        hosts.all_see(self.workdir / "model" / "model.json")  # The next stage reads it.
        return model

    def _untrained(self) -> Model:
        return self._model(initial_state(self.recipe))

    def _model(self, state: TrainState) -> Model:
        origin = self._origin(int(state.step))
        variables = state.teacher if origin["weights"] == "teacher" else state.variables
        return to_model(self.recipe, variables, origin)

    def _origin(self, step: int) -> Origin:
        origin = origin_of(self.config, self.store, self.base, step, self.start, self.teacher)
        # A model records the padding for its own input, which may be larger than the images.
        enlarged = self.recipe.preprocessing.image_size / self.config.data.image_size
        augment = origin["support"]["augment"]
        augment["padding"] = round(enlarged * augment["padding"])
        return origin
