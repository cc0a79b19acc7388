"""Lays images out in each form that ImageNet comes in, for tests and for benchmarks/imagenet.py.

Each writer takes a folder, and for each split a list of `(label from 0, image file's bytes)`.
"""

import io
import json
import tarfile
from pathlib import Path

import numpy as np

from runner import shipped
from runner.lazy import tf

LINES = (shipped.DATASETS / "imagenet_synsets.txt").read_text().splitlines()
SYNSETS, NAMES = zip(*(line.split(maxsplit=1) for line in LINES), strict=True)
DEVKIT = "ILSVRC2012_devkit_t12"


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)


def tar(files, mode="w", **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, **options) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def by_synset(examples):
    files = {}
    for index, (label, image) in enumerate(examples):
        files.setdefault(SYNSETS[label], {})[f"{SYNSETS[label]}_{index}.JPEG"] = image
    return files


def numbered(examples):
    return {f"ILSVRC2012_val_{i:08}.JPEG": image for i, (_, image) in enumerate(examples, 1)}


def class_folders(folder, examples):
    for synset, files in by_synset(examples).items():
        for name, image in files.items():
            write(folder / synset / name, image)


def folders(root, train, validation):
    class_folders(root / "train", train)
    class_folders(root / "val", validation)


def kaggle(root, train, validation):
    data = root / "ILSVRC/Data/CLS-LOC"
    class_folders(data / "train", train)
    for name, image in numbered(validation).items():
        write(data / "val" / name, image)
        write(root / "ILSVRC/Annotations/CLS-LOC/val" / f"{name[:-5]}.xml", "<annotation/>")
    write(data / "test/ILSVRC2012_test_00000001.JPEG", validation[0][1])
    rows = [
        f"ILSVRC2012_val_{i:08},{SYNSETS[label]} 1 2 3 4 {SYNSETS[label]} 5 6 7 8 \n"
        for i, (label, _) in enumerate(validation, 1)
    ]
    write(root / "LOC_val_solution.csv", "ImageId,PredictionString\n" + "".join(rows[::-1]))
    write(root / "LOC_synset_mapping.txt", "\n".join(LINES))


def devkit_files(labels):
    from scipy.io import savemat

    order = np.random.RandomState(0).permutation(1000).tolist()  # The ids are not sorted.
    rows = [(i, SYNSETS[label], NAMES[label]) for i, label in enumerate(order, 1)]
    rows.append((1001, "n00001740", "entity"))
    columns = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words")]
    savemat(meta := io.BytesIO(), {"synsets": np.array(rows, columns)[:, None]})
    ids = "".join(f"{order.index(label) + 1}\n" for label in labels)
    return {
        f"{DEVKIT}/data/meta.mat": meta.getvalue(),
        f"{DEVKIT}/data/ILSVRC2012_validation_ground_truth.txt": ids.encode(),
    }


def archives(root, train, validation):
    inner = {f"{synset}.tar": tar(files) for synset, files in by_synset(train).items()}
    write(root / "ILSVRC2012_img_train.tar", tar(dict(reversed(inner.items()))))
    write(root / "ILSVRC2012_img_val.tar", tar(dict(reversed(numbered(validation).items()))))
    write(root / f"{DEVKIT}.tar.gz", tar(devkit_files(label for label, _ in validation), "w:gz"))


def record(features):
    example = tf.train.Example()
    for key, value in features.items():
        feature = example.features.feature[key]
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(value)]
        getattr(feature, kind).value.append(value)
    return example.SerializeToString()


def shards(stem, records):
    stem.parent.mkdir(parents=True, exist_ok=True)
    for shard, part in enumerate((records[:2], records[2:])):
        with tf.io.TFRecordWriter(f"{stem}-{shard:05}-of-00002") as writer:
            for each in part:
                writer.write(record(each))


def tfds(root, train, validation, name="imagenet2012", names=SYNSETS):
    folder = root / name / "5.1.0"
    for split, examples in {"train": train, "validation": validation}.items():
        records = [{"image": x, "label": y, "file_name": b"x.JPEG"} for y, x in examples]
        shards(folder / f"{name}-{split}.tfrecord", records)
    write(folder / "label.labels.txt", "".join(f"{each}\n" for each in names))


def inception(root, train, validation, in_folders=False):
    for split, examples in {"train": train, "validation": validation}.items():
        records = [{"image/encoded": x, "image/class/label": y + 1} for y, x in examples]
        shards(root / (split if in_folders else "") / split, records)


def parquet_shard(path, examples):
    import pyarrow as pa
    import pyarrow.parquet as pq

    features = {"image": {"_type": "Image"}, "label": {"names": NAMES, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    rows = [{"image": {"bytes": x, "path": "x.JPEG"}, "label": y} for y, x in examples]
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), path, row_group_size=100)


def parquet(root, train, validation):
    (root / "data").mkdir(parents=True)
    for split, examples in {"train": train, "validation": validation}.items():
        parquet_shard(root / f"data/{split}-00000-of-00001.parquet", examples)
