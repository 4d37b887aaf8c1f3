"""Time and memory of preparing and training at tieredImageNet's size, and the loader's speed.

    python -m benchmarks.scale --scratch=/some/disk    # Linux, 30 GB of disk and 12 GB of memory

The images are noise. Exits with 1 if a target is missed.
"""

import argparse
import io
import pickle
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import fsl_jax
from benchmarks.data import noise_counts
from benchmarks.speed import Target, report_targets
from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.data.loader import Loader
from fsl_jax.data.samplers import ShuffledBatches
from fsl_jax.data.split import Split
from fsl_jax.training.feeding import load_batches

_TIERED = BENCHMARKS["tiered_imagenet"]
# A narrow network, so that the memory is the data's. Its bank has a row for every image.
_TRAIN = (
    "--config=ier:tiered_imagenet --config.model.widths=4,4,4,4 --config.views=standard "
    "--config.loss.equivariance=0 --config.max_steps=100 --config.eval.episodes=0"
)


def write_copy(folder: Path, form: str, images: int) -> None:
    """So many training images, and one for each of the other classes."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for split, classes in _TIERED.classes.items():
        labels = np.arange(images if split == "train" else len(classes)) % len(classes)
        (folder / f"{split}_labels.pkl").write_bytes(pickle.dumps({"labels": labels.tolist()}))
        noise = rng.integers(0, 256, (len(classes), 84, 84, 3), np.uint8)
        if form == "npz":
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(labels), 84, 84, 3)}
            with (
                zipfile.ZipFile(folder / f"{split}_images.npz", "w") as npz,
                npz.open("images.npy", "w", force_zip64=True) as file,
            ):
                np.lib.format.write_array_header_1_0(file, header)
                for row, label in enumerate(labels):
                    file.write(row.to_bytes(4) + noise[label].tobytes()[4:])
        else:
            pngs = list(map(_png, noise))
            with (folder / f"{split}_images_png.pkl").open("wb") as file:
                pickle.dump([np.frombuffer(pngs[label], np.uint8) for label in labels], file, 4)


def _png(image: np.ndarray) -> bytes:
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def measure(*arguments: str) -> tuple[float, float]:
    """A command's seconds, and its peak GB of memory that is not a file's."""
    start, peak = time.perf_counter(), 0
    command = sys.executable, "-m", "fsl_jax", *arguments
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as run:
        while run.poll() is None:
            status = Path(f"/proc/{run.pid}/status").read_text()
            peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))))
            time.sleep(0.02)
        log.seek(0)
        assert run.returncode == 0, log.read().decode()
    return time.perf_counter() - start, peak * 1024 / 1e9


def jobs(scratch: Path, images: int) -> Iterator[tuple[str, tuple[float, float]]]:
    for form in ("npz", "PNG pickles"):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            with ProcessPoolExecutor(1) as process:  # Which gives its memory back.
                process.submit(write_copy, Path(folder, "copy"), form, images).result()
            home, source = f"--data_dir={folder}/data", f"--source={folder}/copy"
            yield f"prepare, {form}", measure("prepare", _TIERED.name, source, home)
            if form == "npz":
                yield "train", measure("train", *_TRAIN.split(), f"--workdir={folder}/run", home)


def loader_rate(scratch: Path, spec: str, steps: int = 6000) -> float:
    """Images a second from a mapped file of CIFAR-FS's size, as if they did not fit the device."""
    config = fsl_jax.load_config(spec)
    counts = noise_counts(config)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        np.save(path := Path(folder, "a.npy"), np.ones((counts.sum(), 32, 32, 3), np.uint8))
        split = Split("train", np.load(path, mmap_mode="r"), tuple(map(str, counts)), counts)
        negatives = config.invariance.negatives if config.loss.invariance else 0
        dataset = load_batches(Loader(split, ShuffledBatches(64), 0, negatives), range(steps), 0)
        start = time.perf_counter()
        return sum(len(b.images) for b in dataset) / (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scratch", type=Path, required=True, help="a folder on a disk")
    parser.add_argument("--images", type=int, default=_TIERED.images["train"])
    args = parser.parse_args()
    targets = [
        Target(f"images/s of {spec}'s loader", loader_rate(args.scratch, spec), 100_000)
        for spec in ("ier", "rfs")
    ]
    tenth, whole = (dict(jobs(args.scratch, count)) for count in (args.images // 10, args.images))
    print(f"| | Seconds; GB at {args.images // 10:,} images | At {args.images:,} |\n|---|---|---|")
    for name, (seconds, gb) in whole.items():
        print(f"| {name} | {tenth[name][0]:.1f}; {tenth[name][1]:.2f} | {seconds:.1f}; {gb:.2f} |")
        targets += [
            Target(f"{name}: GB", gb, 4, at_least=False),
            Target(f"{name}: growth of time", seconds / tenth[name][0], 10, at_least=False),
            Target(f"{name}: growth of memory", gb / tenth[name][1], 10, at_least=False),
        ]
    report_targets(targets)
    return int(not all(target.met for target in targets))


if __name__ == "__main__":
    sys.exit(main())
