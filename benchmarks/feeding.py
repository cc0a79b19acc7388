"""Times the input pipeline beside a plain tf.data pipeline, with imagenet.yaml's training steps.

Usage:
  feeding.py PHOTOS [--runs=N] [--batches=N]
  feeding.py --time=PIPELINE DATA [--batches=N]

PHOTOS is any folder with JPEG photographs below it. They are tiled, without scaling, into 1,000
files of 500 x 375 pixels and about 110 kB, as ImageNet's are. Each run is a fresh process. The time
for which Python's lock is held is sampled by py-spy, which must be installed.

Options:
  --runs=N         The interleaved runs of each pipeline [default: 5].
  --batches=N      The batches of 64 in a run [default: 100].
  --time=PIPELINE  Makes one run of `runner` or `plain`, and prints its images a second.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from docopt import docopt
from PIL import Image
from races import peak_megabytes

from runner import Config
from runner.data.pipeline import Batches
from runner.data.pipeline.order import Shuffled
from runner.data.reader import Reader
from runner.experiment.experiment import Experiment
from runner.lazy import tf, v1

FILES, CLASSES, BATCH, WARM_UP = 1000, 10, 64, 5
SAMPLES_A_SECOND = 250
SETTINGS = ("imagenet.yaml", "dataset.path.labels=null", "dataset.task.num_classes=null")


def write_files(photos: Path, folder: Path) -> None:
    """Writes the class folders. Half of the files have subsampled colour, and half do not."""
    paths = sorted(each for each in photos.rglob("*") if each.suffix.lower() in (".jpg", ".jpeg"))
    for index in range(FILES):
        image = Image.new("RGB", (500, 375))
        for tile, corner in enumerate([(0, 0), (250, 0), (0, 188), (250, 188)]):
            image.paste(Image.open(paths[(index + 53 * tile) % len(paths)]), corner)
        path = folder / f"class{index % CLASSES}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=96, subsampling=2 * (index // CLASSES % 2))


def runner_batches(data: Path, session: Any) -> tuple[Any, Callable[[], None]]:
    """Returns the op that takes a batch from runner's pipeline, and a function that stops it."""
    experiment = Experiment(Config(*SETTINGS, f"dataset.path.train={data}/train*"))
    source, settings = experiment.source("train"), experiment.system.preprocess
    batches = Batches(
        source,
        Shuffled(len(source), 0),
        experiment.task.recipe("train"),
        fields=["input", "labels"],
        size=BATCH,
        seed=0,
        threads=settings.threads,
        cache=settings.cache * 2**20,
    )
    reader = Reader(batches)
    taken = tf.group(tf.nest.flatten(reader.next()))
    reader.seek(session, 0)
    return taken, lambda: reader.stop(session)


def plain_batches(data: Path, session: Any) -> tuple[Any, Callable[[], None]]:
    """Is the same for a pipeline as TensorFlow's guides write it, with all its optimizations."""

    def from_file(path: Any, label: Any) -> Any:
        return prepare(tf.io.read_file(path)), label

    def from_record(record: Any) -> Any:
        features = {
            "image/encoded": tf.io.FixedLenFeature([], tf.string),
            "image/class/label": tf.io.FixedLenFeature([], tf.int64),
        }
        example = tf.io.parse_single_example(record, features)
        return prepare(example["image/encoded"]), example["image/class/label"]

    def prepare(encoded: Any) -> Any:
        start, extent, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(encoded),
            tf.zeros([1, 0, 4]),
            area_range=(0.08, 1),
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(encoded, tf.concat([start[:2], extent[:2]], 0), 3)
        image = tf.image.random_flip_left_right(v1.image.resize_bilinear([image], (224, 224))[0])
        return (image - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]

    tuned = tf.data.AUTOTUNE
    if files := sorted(map(str, data.glob("train/*/*.jpg"))):
        pairs = tf.data.Dataset.from_tensor_slices((files, [0] * len(files)))
        examples = pairs.shuffle(len(files)).repeat().map(from_file, tuned)
    else:
        records = tf.data.TFRecordDataset(sorted(map(str, data.glob("train-*"))))
        examples = records.repeat().shuffle(FILES).map(from_record, tuned)
    iterator = v1.data.make_initializable_iterator(examples.batch(BATCH, True).prefetch(tuned))
    session.run(iterator.initializer)
    return tf.group(iterator.get_next()), lambda: None


def time_one_run(pipeline: str, data: Path, count: int) -> None:
    """Prints the images a second, and then those for each second of CPU."""
    with tf.Graph().as_default(), v1.Session() as session:
        taken, stop = {"runner": runner_batches, "plain": plain_batches}[pipeline](data, session)
        for _ in range(WARM_UP):
            session.run(taken)
        print("timing", flush=True)
        wall, cpu = time.perf_counter(), time.process_time()
        for _ in range(count):
            session.run(taken)
        spans = time.perf_counter() - wall, time.process_time() - cpu
        print(*(count * BATCH / seconds for seconds in spans), flush=True)
        stop()


def started(pipeline: str, data: Path, count: int) -> subprocess.Popen[str]:
    """Starts one run in a fresh process, and returns once it has warmed up."""
    command = [sys.executable, __file__, f"--time={pipeline}", str(data), f"--batches={count}"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout and process.stdout.readline() == "timing\n"
    return process


def rate_of(process: subprocess.Popen[str]) -> float:
    """Waits for a run, and returns its images a second."""
    return float(process.communicate()[0].split()[0])


def lock_milliseconds(data: Path, count: int) -> float:
    """Returns the time for which runner's pipeline holds Python's lock, for each image."""
    process, seconds = started("runner", data, 5 * count), 10
    spy = f"py-spy record --gil --nonblocking -f raw -r {SAMPLES_A_SECOND} -d {seconds}".split()
    samples = data / "samples.txt"
    subprocess.run([*spy, "-p", str(process.pid), "-o", samples], check=True, capture_output=True)
    held = sum(int(line.rsplit(" ", 1)[1]) for line in samples.read_text().splitlines())
    return 1000 * held / SAMPLES_A_SECOND / (seconds * rate_of(process))


def compare(data: Path, runs: int, count: int) -> None:
    """Prints the median and the range of both pipelines on `data`."""
    rates: dict[str, list[float]] = {"runner": [], "plain": []}
    for _ in range(runs):
        for pipeline, found in rates.items():
            found.append(rate_of(started(pipeline, data, count)))
    for pipeline, found in rates.items():
        median, spread = statistics.median(found), f"{min(found):.0f} to {max(found):.0f}"
        print(f"{data.name}, {pipeline}: {median:.0f} images a second ({spread})")
    lock = lock_milliseconds(data, count)
    ratio = statistics.median(rates["runner"]) / statistics.median(rates["plain"])
    print(f"{data.name}: {ratio:.2f} times; lock {lock:.3f} ms an image")


def peak_on_large_files(photos: Path, folder: Path) -> float:
    """Returns the peak memory of a process that trains a small network on 16-megapixel files."""
    paths = sorted(each for each in photos.rglob("*") if each.suffix.lower() in (".jpg", ".jpeg"))
    for index, path in enumerate(paths[:48]):
        (parent := folder / f"class{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.open(path).convert("RGB").resize((4624, 3468)).save(parent / f"{index}.jpg")
    words = f"dataset.path.train={folder} system.batch_size_per_gpu=16 system.max_epochs=3 train"
    return peak_megabytes(folder.parent, "resnet20.yaml", "folder.yaml", *words.split())


def main() -> None:
    options = docopt(__doc__)
    count = int(options["--batches"])
    if options["--time"]:
        time_one_run(options["--time"], Path(options["DATA"]), count)
        return
    with tempfile.TemporaryDirectory() as temporary:
        folders, records = Path(temporary, "folders"), Path(temporary, "records")
        write_files(Path(options["PHOTOS"]), folders / "train")
        words = f"dataset.path.train={folders}/train", f"records.to={records}", "records"
        line = [sys.executable, "-m", "runner", "folder.yaml", "dataset.hold_out=0", *words]
        subprocess.run(line, check=True, cwd=temporary, capture_output=True)
        for data in (folders, records):
            compare(data, int(options["--runs"]), count)
        peak = peak_on_large_files(Path(options["PHOTOS"]), Path(temporary, "large"))
        print(f"16 megapixels: {peak:.0f} MB")


if __name__ == "__main__":
    main()
