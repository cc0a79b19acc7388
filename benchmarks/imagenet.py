"""Checks that every form of ImageNet gives the same results, and starts quickly at its true size.

`forms` lays the photographs out in each form, and runs `timm_resnet18.yaml imagenet.yaml convert
eval test` on it. `size` times a tiny network's first step on 1,281,167 entries and on 1,000.
`reading` times the reading of images without decoding them. A missed target exits with 1.

Usage:
  imagenet.py forms <folder>
  imagenet.py size <folder> [<form>...]
  imagenet.py reading <folder>

The folder holds validate/<synset>/ and expected.json, as for pretrained.py. The forms for `size`
are kaggle, archives, tfds, inception and parquet. It needs 3 GB of temporary space.
"""

import io
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from docopt import docopt
from PIL import Image

from runner import Config
from runner.experiment.experiment import Experiment

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import imagenet_forms as forms

WRITERS = {
    "kaggle": forms.kaggle,
    "archives": forms.archives,
    "tfds": forms.tfds,
    "parquet": forms.parquet,
    "inception": forms.inception,
    "inception in folders": partial(forms.inception, in_folders=True),
}
ROOT = "datasets/imagenet"
TRUE_SIZE, SMALL_SIZE = 1_281_167, 1000
FIRST_SECONDS, NEXT_SECONDS, MORE_MEGABYTES, READ_MILLISECONDS = 20, 5, 300, 0.03
TINY = """
model:
    name: tiny
    layers:
        pool: {type: average_pool, kernel_size: 56, stride: 56}
        flat: {type: flatten}
        out: {type: fully_connected, num_outputs: $(dataset.task.num_classes), activation_fn: null}
    graph: {from: input, with: [pool, flat, out], to: output}
system: {max_steps: 1, checkpoint: {load: null, save: null}}
"""
# A child inherits its parent's peak of memory, so it reports its own from /proc.
CHILD = """
import sys, time
from runner.cli.main import main
status = main(sys.argv[1:])
print(open("/proc/self/status").read(), "CPU seconds:", time.process_time())
sys.exit(status)
"""

Examples = list[tuple[int, bytes]]


def photographs(sample: Path) -> Examples:
    files = sorted(sample.glob("validate/*/*"))
    return [(forms.SYNSETS.index(file.parent.name), file.read_bytes()) for file in files]


def run(line: str, folder: Path) -> tuple[str, float, float, float]:
    """Runs a line in `folder`. Returns its output, its seconds, peak MB and seconds of CPU."""
    hub = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    environment = {**os.environ, "XDG_CACHE_HOME": str(folder / "cache"), "HF_HOME": hub}
    start = time.perf_counter()
    command = [sys.executable, "-c", CHILD, *line.split()]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    peak = int(re.search(r"VmHWM:\s*(\d+)", done.stdout)[1]) * 1024 / 1e6
    return done.stdout, time.perf_counter() - start, peak, float(done.stdout.split()[-1])


def compare_forms(sample: Path) -> Iterator[bool]:
    expected = json.loads((sample / "expected.json").read_text())["timm/resnet18.a1_in1k"]
    wanted = {name: forms.SYNSETS[label] for name, label in expected["predicted"].items()}
    examples, first = photographs(sample), None
    for name, lay_out in WRITERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            lay_out(folder / ROOT, examples, examples)
            for file in sample.glob("validate/*/*"):
                forms.write(folder / "photos" / file.name, file.read_bytes())
            line = "timm_resnet18.yaml imagenet.yaml system.search_path.run.inputs=photos"
            score = re.search("top1.*", run(f"{line} convert eval test", folder)[0])[0]
            written = yaml.safe_load(next(folder.rglob("predictions.yaml")).read_text())
        answers = {Path(path).name: synset for path, synset in written.items()}
        first = first or answers
        same, right = (sum(answers[k] == each[k] for k in each) for each in (first, wanted))
        print(f"{name}: {score}; {same} answers as in the first form, {right} as in PyTorch")
        yield score.startswith(f"top1: {expected['top1']:.2%}") and answers == first


def lay_out_many(form: str, root: Path, count: int, photo: Path) -> None:
    """Writes a training set of `count` entries: links to `photo`, or copies of it."""
    image, sizes = photo.read_bytes(), [len(each) for each in np.array_split(range(count), 1000)]
    if form == "kaggle":
        for synset, size in zip(forms.SYNSETS, sizes, strict=True):
            (folder := root / "ILSVRC/Data/CLS-LOC/train" / synset).mkdir(parents=True)
            for index in range(size):
                os.symlink(photo, f"{folder}/{synset}_{index}.JPEG")
        time.sleep(2)  # The listing of folders that have only just changed is not kept.
    elif form == "archives":
        import tarfile

        root.mkdir(parents=True)
        inner = {n: forms.tar({f"n01440764_{i}.JPEG": image for i in range(n)}) for n in set(sizes)}
        with tarfile.open(root / "ILSVRC2012_img_train.tar", "w") as archive:
            for synset, size in zip(forms.SYNSETS, sizes, strict=True):
                member = tarfile.TarInfo(f"{synset}.tar")
                member.size = len(inner[size])
                archive.addfile(member, io.BytesIO(inner[size]))
    else:
        for shard, size in enumerate(sizes):
            write_shard(form, root, shard, [(shard, image)] * size)


def write_shard(form: str, root: Path, shard: int, examples: Examples) -> None:
    number = f"{shard:05}-of-01000"
    root.mkdir(parents=True, exist_ok=True)
    if form == "parquet":
        forms.parquet_shard(root / f"train-{number}.parquet", examples)
        return
    (label, image), name = examples[0], f"train-{number}"
    record = forms.record({"image/encoded": image, "image/class/label": label + 1})
    if form == "tfds":
        record = forms.record({"image": image, "label": label})
        name = f"imagenet2012-train.tfrecord-{number}"
    with forms.tf.io.TFRecordWriter(str(root / name)) as writer:
        for _ in examples:
            writer.write(record)


def measure_size(sample: Path, chosen: list[str]) -> Iterator[bool]:
    Image.new("RGB", (16, 16)).save(tiny := io.BytesIO(), "JPEG", optimize=True)
    for form in chosen or ["kaggle", "archives", "tfds", "inception", "parquet"]:
        # Only links can hold a million real photographs in little space.
        image, figures = photographs(sample)[0][1] if form == "kaggle" else tiny.getvalue(), []
        for count in (SMALL_SIZE, TRUE_SIZE):
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch)
                forms.write(folder / "tiny.yaml", TINY)
                forms.write(photo := folder / "photo.JPEG", image)
                # The baseline is always 1,000 files, of the same image.
                lay_out_many(form if count == TRUE_SIZE else "kaggle", folder / ROOT, count, photo)
                figures.append([run("tiny.yaml imagenet.yaml train", folder)[1:] for _ in range(2)])
        small, large = np.array(figures)
        (first, later), memory = large[:, 0] - small[:, 0].min(), (large - small)[:, 1].max()
        cpu = large[:, 2] - small[:, 2].min()
        print(
            f"{form}: {first:+.1f} s, {later:+.1f} s the next time, {memory:+.0f} MB "
            f"(CPU: {cpu[0]:+.1f} s, {cpu[1]:+.1f} s; "
            f"1,000 files: {small[:, 0].min():.1f} s, {small[:, 1].max():.0f} MB)",
            flush=True,
        )
        yield first <= FIRST_SECONDS and later <= NEXT_SECONDS and memory <= MORE_MEGABYTES


def measure_reading(sample: Path) -> Iterator[bool]:
    """Reads JPEG files of 500 x 375, eight at a time. Only user time holds Python's lock."""
    examples = []
    for label, data in photographs(sample):
        image = Image.open(io.BytesIO(data)).convert("RGB").resize((500, 375))
        image.save(file := io.BytesIO(), "JPEG", quality=98)
        examples.append((label, file.getvalue()))
    print(f"The mean file has {np.mean([len(data) for _, data in examples]) / 1000:.0f} kB.")
    for name, lay_out in list(WRITERS.items())[:5]:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            lay_out(Path(scratch, ROOT), examples, examples[:3])
            config = Config("imagenet.yaml", f"dataset.path={scratch}/{ROOT}")
            source = Experiment(config).source("train")
            chunks = np.random.randint(len(source), size=(5000, 8))
            before = resource.getrusage(resource.RUSAGE_THREAD)
            for chunk in chunks:
                source.read_encoded(chunk)
            after = resource.getrusage(resource.RUSAGE_THREAD)
        own, kernel = np.subtract(after[:2], before[:2]) * 1000 / chunks.size
        print(f"{name}: {own:.3f} ms an image, and {kernel:.3f} ms in the kernel")
        yield own <= READ_MILLISECONDS


def main() -> int:
    arguments = docopt(__doc__)
    sample = Path(arguments["<folder>"]).resolve()
    if arguments["size"]:
        results = measure_size(sample, arguments["<form>"])
    else:
        results = compare_forms(sample) if arguments["forms"] else measure_reading(sample)
    return int(not all(list(results)))


if __name__ == "__main__":
    sys.exit(main())
