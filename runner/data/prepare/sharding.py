"""The `records` section, and writing examples as shards of TFRecords that mayo can read."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path

from runner.config.settings import Settings, setting
from runner.config.types import Count
from runner.data import boxes
from runner.data.fields import (
    BOXES,
    LABELS,
    NO_CLASS,
    NamedArrays,
)
from runner.data.sources.shards.records import BOX_LABEL, CORNERS, ENCODED, KINDS, LABEL
from runner.errors import RunError
from runner.lazy import tf


class RecordsSettings(Settings):
    """The `records` section."""

    to: str | None = setting(
        None,
        "A new folder. By default, <dataset>-records in the first of system.search_path.dataset.",
        min_length=1,
    )
    examples_per_shard: Count = setting(2048, "The most examples in one file.")

    def write(self, records: Iterable[bytes], folder: Path, split: str) -> int:
        """Writes `records`, in order, to the files of `pattern(split)`. Returns their count."""
        count, records = 0, iter(records)
        for shard, first in enumerate(records):
            path = folder / pattern(split).replace("*", f"{shard:05}")
            rest = itertools.islice(records, self.examples_per_shard - 1)
            try:
                with tf.io.TFRecordWriter(str(path)) as writer:
                    for record in itertools.chain([first], rest):
                        writer.write(record)
                        count += 1
            except tf.errors.OpError as error:
                raise RunError(
                    f"cannot write {path.name}: {error.message}. Check the folder's free space."
                ) from error
        return count


def pattern(split: str) -> str:
    """Returns the glob of a split's shards."""
    return f"{split}-*.tfrecord"


def serialized(image: bytes, example: NamedArrays, names: Mapping[int, str]) -> bytes:
    """Returns one example, with its `image` file, as a `tf.train.Example`."""
    record = tf.train.Example()
    features = record.features.feature
    label = int(example[LABELS][0]) if LABELS in example else NO_CLASS
    features[ENCODED].bytes_list.value.append(image)
    features[LABEL].int64_list.value.append(label)
    text = names.get(label, "").encode(errors="backslashreplace")
    features["image/class/text"].bytes_list.value.append(text)
    if BOXES in example and len(rows := example[BOXES][boxes.is_real(example[BOXES])]):
        for key, values in zip(CORNERS, rows.T.tolist(), strict=False):
            features[key].float_list.value.extend(values)
        features[BOX_LABEL].int64_list.value.extend(map(int, rows[:, boxes.LABEL]))
        for kind, key in KINDS.items():
            features[key].int64_list.value.extend(map(int, rows[:, boxes.KIND] == kind))
    return record.SerializeToString(deterministic=True)
