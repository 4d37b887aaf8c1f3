"""Times whole processes from JPEG files to DINOv2-small's features, ours beside its peers.

    python -m benchmarks.embedding [--photos=FOLDER] --counts 20 2000 [--output=FILE.json]

The photos are copies of those in a folder, or else drawn. Our cache of features is off. A peer is
left out if it is not installed, and bfloat16 if the processor has no instructions for it.
"""

import argparse
import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.speed import on_gpu
from fsl_jax import devices, files
from fsl_jax.models import hub

_PEER = sys.executable, "-m", "benchmarks.peer.embedding"
_FUNCTION = "import fsl_jax, sys; fsl_jax.embed(*sys.argv[1:], cache=False)"
_ESTIMATOR = """
import fsl_jax, pathlib, sys
paths = sorted(pathlib.Path(sys.argv[2]).iterdir())
fitted = fsl_jax.FewShotClassifier(sys.argv[1], views=1, cache=False).fit(paths[:10], [0, 1] * 5)
fitted.predict(paths[10:])
"""


def commands(model: str, images: Path, scratch: Path) -> dict[str, tuple[object, ...]]:
    """Each side's command. All but the estimator's write their features to `features.npz`."""
    python, output, onnx = sys.executable, scratch / "features.npz", scratch / "model.onnx"
    folder = hub.download(model) if model.startswith(hub.PREFIX) else model
    flags = f"--model={model}", f"--images={images}", f"--output={output}", "--no-cache"
    sides: dict[str, tuple[object, ...]] = {
        "fsl-jax embed": (python, "-m", "fsl_jax", "embed", *flags),
        "fsl_jax.embed": (python, "-c", _FUNCTION, model, images, output),
        "FewShotClassifier": (python, "-c", _ESTIMATOR, model, images),
    }
    if find_spec("transformers"):
        for dtype in "float32", *["bfloat16"] * (on_gpu() or devices.cpu_has_bfloat16()):
            sides[f"transformers, {dtype}"] = *_PEER, dtype, folder, images, output
        for runtime in filter(find_spec, () if on_gpu() else ("onnxruntime", "openvino")):
            if not onnx.exists():
                _run(*_PEER, "export", folder, onnx)
            sides[runtime] = *_PEER, runtime, onnx, images, output
    return sides


def _run(*command: object) -> float:
    start = time.perf_counter()
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    return time.perf_counter() - start


def _write_photos(folder: Path, count: int, source: Path | None) -> None:
    folder.mkdir()
    rng, originals = np.random.default_rng(0), sorted(source.rglob("*.jpg")) if source else [None]
    for number, original in zip(range(count), itertools.cycle(originals)):
        if original:
            shutil.copy(original, folder / f"{number:06}.jpg")
        else:
            drawn = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)).resize((640, 480))
            drawn.save(folder / f"{number:06}.jpg")


def measure(sides: dict[str, tuple[object, ...]], output: Path, rounds: int) -> dict[str, dict]:
    """Each side's seconds, and the least cosine between its features and the first side's."""
    seconds, cosines, first = {name: [] for name in sides}, {}, None
    for _, (name, command) in itertools.product(range(rounds), sides.items()):
        output.unlink(missing_ok=True)
        seconds[name].append(round(_run(*command), 2))
        if output.exists():
            features = np.load(output)["features"]
            features /= np.linalg.norm(features, axis=1, keepdims=True)
            first = features if first is None else first
            cosines[name] = float((features * first).sum(axis=1).min())
    return {name: {"seconds": seconds[name], "cosine": cosines.get(name)} for name in sides}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="hf:facebook/dinov2-small", help="or its folder")
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[20, 2000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="SIDE")
    parser.add_argument("--output", type=Path)
    args, figures = parser.parse_args(), {}
    print("| Photos | Side | Seconds | Least cosine to ours |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for count in args.counts:
            _write_photos(images := (scratch := Path(name)) / str(count), count, args.photos)
            sides = commands(args.model, images, scratch)
            sides = {side: sides[side] for side in args.only or sides}
            if not figures:  # This fills the caches of compiled programs and of files.
                measure(sides, scratch / "features.npz", 1)
            figures[count] = measure(sides, scratch / "features.npz", args.rounds)
            for side, found in figures[count].items():
                cosine = f"{found['cosine']:.5f}" if found["cosine"] else ""
                median = statistics.median(found["seconds"])
                print(f"| {count} | {side} | {median:.1f} | {cosine} |", flush=True)
    if args.output:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        files.write_json(args.output, {"photos": figures})


if __name__ == "__main__":
    main()
