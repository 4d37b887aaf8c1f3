"""SigLIP 2's text tower, which puts words in the same space as its images' features."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from safetensors import safe_open

from fsl_jax.errors import InputError
from fsl_jax.models import transformer_weights as weights
from fsl_jax.models.backbones.transformer import Linear, run_blocks

_BATCH = 4


class _Tower(nn.Module):
    """[N, T, D] embedded tokens to [N, outputs] features, which are read from the last token."""

    depth: int
    outputs: int
    sizes: tuple[tuple[str, Any], ...]  # The fields of a `Layer`.

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        sizes = dict(self.sizes)
        last = run_blocks(tokens, self.depth, slice(-1, None), **sizes)[:, 0]
        return Linear(self.outputs, sizes["dtype"], name="head")(last)


_apply = jax.jit(_Tower.apply, static_argnums=0)


@dataclasses.dataclass(frozen=True)
class TextEncoder:
    """Takes N texts to [N, D] features. It reads its weights only when it is called."""

    folder: Path
    settings: dict[str, Any]  # The `text_config` of the model's `config.json`.
    dtype: str

    @property
    def weights_file(self) -> Path:
        return self.folder / weights.FILE

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        if isinstance(texts, str) or not len(texts):
            raise InputError("give a list of texts, also if there is only one.")
        state = weights.read(self.folder, "text_model.", without="token_embedding")
        positions = state["positions/weight"]
        sizes = weights.layer_settings("siglip", self.settings) | {
            "mlp_width": len(state["0/up/bias"]),
            "dtype": jnp.dtype(self.dtype),
        }
        tower = _Tower(weights.depth(state), len(state["head/bias"]), tuple(sizes.items()))
        params = weights.blocks(state) | {"head": weights.layer(state, "head")}
        variables = jax.device_put({"params": params})
        tokens = self._embedded(texts, len(positions)) + positions
        rows = np.resize(np.arange(len(texts)), (-(-len(texts) // _BATCH), _BATCH))
        features = [_apply(tower, variables, tokens[batch]) for batch in rows]
        return np.concatenate(features)[: len(texts)]

    def _embedded(self, texts: Sequence[str], length: int) -> np.ndarray:
        ids = token_ids(self.folder / "tokenizer.json", texts, length)
        # The table is half of the whole model, so only the rows that are needed are read.
        with safe_open(self.weights_file, "numpy") as file:
            table = file.get_slice("text_model.embeddings.token_embedding.weight")
            rows = {n: table[n : n + 1][0] for n in set().union(*ids)}
        return np.array([[rows[n] for n in each] for each in ids], np.float32)


def token_ids(file: Path, texts: Sequence[str], length: int) -> list[list[int]]:
    """The model was trained on lower-case text that is padded to its full length."""
    import tokenizers

    tokenizer: Any = tokenizers.Tokenizer.from_file(str(file))
    if tokenizers.__version__.startswith("0."):  # transformers allows no later version beside it.
        tokenizer.enable_truncation(length)
        tokenizer.no_padding()
    else:
        tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(length), None
        tokenizer = tokenizer.compile()
    padding = [tokenizer.token_to_id("<pad>")] * length
    return [[*tokenizer.encode(text.lower()).ids, *padding][:length] for text in texts]
