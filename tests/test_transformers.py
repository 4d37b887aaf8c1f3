"""The transformer against transformers' own, on small random weights and on real DINOv2-small."""

import json
import re
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import fsl_jax
from fsl_jax import FewShotClassifier, InputError, devices
from fsl_jax.apps.classify.names import in_words
from fsl_jax.models.export import save_model

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
IMAGES = SIZES | {"patch_size": 4, "image_size": 16}
MLP = {"intermediate_size": 24}
WORDS = ["<pad>", "<eos>", "<unk>", "red", "green", "blue", "bird"]
MEAN, STD = [0.4, 0.5, 0.6], [0.3, 0.2, 0.1]
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
# DINOv2's positions are learnt for larger images than those that it is given.
REFERENCES = {
    "dinov2": lambda: transformers.Dinov2Model(
        transformers.Dinov2Config(**IMAGES | {"image_size": 28})
    ),
    "registers": lambda: transformers.Dinov2WithRegistersModel(
        transformers.Dinov2WithRegistersConfig(**IMAGES | {"image_size": 28})
    ),
    "vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**IMAGES, **MLP)),
    "siglip": lambda: transformers.SiglipModel(
        transformers.SiglipConfig(
            vision_config=IMAGES | MLP,
            text_config=SIZES | MLP | {"vocab_size": len(WORDS), "max_position_embeddings": 4},
        )
    ),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """By name, a folder that transformers has saved and the model that it holds."""
    found = {}
    for name, make in REFERENCES.items():
        torch.manual_seed(0)
        folder, reference = tmp_path_factory.mktemp(name), make().eval().requires_grad_(False)
        for weight in reference.parameters():  # Biases start at 0 and scales at 1.
            weight += 0.2 * torch.randn_like(weight)
        reference.save_pretrained(folder)
        size = {"size": {"height": 16, "width": 16}}
        if name in ("dinov2", "registers"):
            size = {"do_center_crop": True, "crop_size": 16, "size": {"shortest_edge": 20}}
        pixels = size | {"image_mean": MEAN, "image_std": STD}
        (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
        found[name] = folder, reference
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", 1)])
    tokenizer.save(str(found["siglip"][0] / "tokenizer.json"))
    return found


def their_features(reference, pixels, mean=MEAN, std=STD):
    images = torch.tensor((pixels / 255 - mean) / std).float().permute(0, 3, 1, 2)
    if hasattr(reference, "vision_model"):
        return reference.vision_model(images).pooler_output.numpy()
    return reference.base_model(images).last_hidden_state[:, 0].detach().numpy()


def cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def assert_matches(name, features, expected):
    ours = features(fsl_jax.load_model(name, dtype="float32"))
    np.testing.assert_allclose(ours, expected, atol=1e-4)
    rounded = features(fsl_jax.load_model(name, dtype="bfloat16"))
    assert cosines(rounded, expected).min() > 0.999
    assert not np.array_equal(rounded, ours)


@pytest.mark.parametrize("name", REFERENCES)
def test_image_features_match(name, saved):
    folder, reference = saved[name]
    assert_matches(folder, lambda model: model.embed(PIXELS), their_features(reference, PIXELS))


def test_text_features_match(saved):
    folder, reference = saved["siglip"]
    texts = ["Red bird", "blue", "what", "red green blue bird red", "green"]
    ids = [[3, 6, 1, 0], [5, 1, 0, 0], [2, 1, 0, 0], [3, 4, 5, 1], [4, 1, 0, 0]]
    expected = reference.text_model(torch.tensor(ids)).pooler_output.numpy()
    assert_matches(folder, lambda model: model.text(texts), expected)


@pytest.mark.parametrize("name", ["dinov2", "registers"])
def test_timms_layout_gives_the_same_features(name, saved, tmp_path):
    folder, reference = saved[name]
    state = safetensors.numpy.load_file(folder / "model.safetensors")
    renamed = {}
    for key, value in state.items():
        if ".query." in key:
            parts = [state[key.replace("query", part)] for part in ("query", "key", "value")]
            key, value = key.replace("attention.attention.query", "attn.qkv"), np.concatenate(parts)
        for old, new in {
            "embeddings.patch_embeddings.projection": "patch_embed.proj",
            "embeddings.position_embeddings": "pos_embed",
            "embeddings.register_tokens": "reg_token",
            "embeddings.": "",
            "encoder.layer": "blocks",
            "attention.output.dense": "attn.proj",
            "layer_scale": "ls",
            "lambda1": "gamma",
            "layernorm": "norm",
        }.items():
            key = key.replace(old, new)
        if not re.search("attention|mask", key):
            renamed[key] = value
    if name == "registers":  # Here timm has no position for the class token.
        renamed["cls_token"] += renamed["pos_embed"][:, :1]
        renamed["pos_embed"] = renamed["pos_embed"][:, 1:].copy()
    safetensors.numpy.save_file(renamed, tmp_path / "model.safetensors")
    config = {
        "architecture": "vit_small_patch4_dinov2",
        "model_args": {"num_heads": 2},
        "pretrained_cfg": {"input_size": [3, 16, 16], "mean": MEAN, "std": STD},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    features = fsl_jax.load_model(tmp_path, dtype="float32").embed(PIXELS)
    np.testing.assert_allclose(features, their_features(reference, PIXELS), atol=1e-4)


def test_the_real_dinov2_small_matches():
    """It downloads 88 MB, unless the Hub's cache has them."""
    name = "facebook/dinov2-small"
    try:
        pixels = fsl_jax.load_model(f"hf:{name}").preprocessing
    except (ConnectionError, InputError) as error:
        if isinstance(error, ConnectionError) or huggingface_hub.constants.HF_HUB_OFFLINE:
            pytest.skip(f"the Hub cannot be reached: {error}")
        raise
    assert (pixels.image_size, pixels.mean) == (224, (0.485, 0.456, 0.406))
    images = np.stack([Image.fromarray(each).resize((224, 224)) for each in PIXELS[:2]])
    reference = transformers.AutoModel.from_pretrained(name)
    expected = their_features(reference, images, pixels.mean, pixels.std)
    assert_matches(f"hf:{name}", lambda model: model.embed(images), expected)


@pytest.mark.parametrize(("has_it", "dtype"), [(True, "bfloat16"), (False, "float32")])
def test_the_processor_chooses_the_dtype(has_it, dtype, saved, monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "cpu_has_bfloat16", lambda: has_it)
    model = fsl_jax.load_model(saved["dinov2"][0])
    save_model(model, tmp_path)
    exported = fsl_jax.load_model(tmp_path)
    assert model.network.dtype == exported.network.dtype == dtype
    np.testing.assert_array_equal(exported.embed(PIXELS), model.embed(PIXELS))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: (x / "model.safetensors").write_bytes(b"cut"), "is damaged"),
        (lambda x: (x / "preprocessor_config.json").unlink(), "preprocessor_config.json"),
        (lambda x: (x / "config.json").write_text('{"model_type": "clip"}'), "is a clip"),
        (lambda x: (x / "config.json").write_text('{"model_type": "siglip"}'), "is damaged"),
    ],
)
def test_a_bad_folder_is_refused(damage, message, saved, tmp_path):
    for path in saved["vit"][0].iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    damage(tmp_path)
    with pytest.raises(InputError, match=message):
        fsl_jax.load_model(tmp_path)


def test_it_starts_a_run_gently_and_teaches_features(saved, data_dir, tmp_path):
    start, teacher = saved["dinov2"][0], saved["siglip"][0]
    settings = {"init": start, "batch_size": 8, "data.images_per_class": 1, "max_steps": 4}
    settings |= {"teacher.path": teacher, "teacher.generations": 1, "loss.kl_class": 0}
    settings |= {"loss.mse_features": 1, "eval.episodes": 5, "eval.every": 0, "remat": True}
    config = fsl_jax.load_config("rfs_distill:glyphs", settings)
    results = fsl_jax.train(config, tmp_path, data_dir=data_dir)
    assert not results["data"]["overlap_known"]
    assert fsl_jax.read_metrics(tmp_path)[-1]["mse_features"] > 0
    before, after = (fsl_jax.load_model(x).variables["params"] for x in (start, tmp_path))
    moved = np.abs(after["backbone"]["positions"] - before["backbone"]["positions"]).max()
    assert 0 < moved < 4 * 2e-5  # A step of Adam moves a weight by about the rate at most.


def test_small_images_are_enlarged_for_it(saved, data_dir, tmp_path, monkeypatch):
    # Such a CPU trains in float32 and embeds in bfloat16.
    monkeypatch.setattr(devices, "cpu_has_bfloat16", lambda: True)
    start = shutil.copytree(saved["dinov2"][0], tmp_path / "start")
    pixels = {"size": 32, "image_mean": MEAN, "image_std": STD}
    (start / "preprocessor_config.json").write_text(json.dumps(pixels))
    settings = {"init": start, "batch_size": 8, "data.images_per_class": 1, "max_steps": 1}
    settings |= {"eval.episodes": 5, "eval.every": 0}
    config = fsl_jax.load_config("rfs:glyphs", settings)
    results = fsl_jax.train(config, tmp_path / "run", data_dir=data_dir)
    assert fsl_jax.load_model(tmp_path / "run").preprocessing.image_size == 32
    assert fsl_jax.evaluate(tmp_path / "run", episodes=5, data_dir=data_dir) == results


def test_a_run_that_began_without_fine_tune_goes_on_without(saved, data_dir, tmp_path):
    settings = {"init": saved["vit"][0], "batch_size": 8, "max_steps": 1, "eval.episodes": 0}
    settings |= {"data.images_per_class": 1}
    for more in {"fine_tune": False}, {"max_steps": 2}:
        config = fsl_jax.load_config("rfs:glyphs", settings | more)
        fsl_jax.train(config, tmp_path, data_dir=data_dir)
    assert config.optimizer.name == "adamw"
    assert json.loads((tmp_path / "config.json").read_text())["optimizer"]["name"] == "sgd"
    assert fsl_jax.load_model(tmp_path).origin["step"] == 2


def test_an_ensemble_is_scored_and_saved_with_its_names(saved, data_dir, tmp_path):
    both = [saved["dinov2"][0], saved["siglip"][0]]
    results = fsl_jax.evaluate(both, "glyphs", shots=1, episodes=5, data_dir=data_dir)
    assert results["data"]["classes_seen_in_training"] is None
    fitted = FewShotClassifier(both, views=1).fit(PIXELS, ["red", "green", "blue"])
    text = fsl_jax.load_model(both[1]).text(["blue", "green", "red"])
    weights = fitted.learner_.names.weights
    assert not weights[:, :16].any()
    assert cosines(weights[:, 16:].astype(float), text) == pytest.approx(1, abs=1e-2)
    fitted.save(tmp_path / "saved")
    again = FewShotClassifier.load(tmp_path / "saved").predict_proba(255 - PIXELS)
    np.testing.assert_allclose(again, fitted.predict_proba(255 - PIXELS), atol=1e-6)
    assert FewShotClassifier(both, names=False).fit(PIXELS, list("abc")).learner_.names is None


@pytest.mark.parametrize(
    ("name", "words"),
    [("012.Black_footedAlbatross", "black footed albatross"), ("747", "747"), ("a/B c", "a b c")],
)
def test_a_name_is_read_as_words(name, words):
    assert in_words(name) == words
