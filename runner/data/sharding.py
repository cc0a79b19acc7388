"""The `records` section, and writing examples as shards of TFRecords that mayo can read."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from pathlib import Path

from runner.config.settings import Settings, setting
from runner.config.types import Count
from runner.data.sources.records import CORNERS, IMAGE, LABEL
from runner.errors import RunError
from runner.lazy import Array, tf


class Sharding(Settings):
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


def serialized(image: bytes, label: int, text: str, boxes: Array | None) -> bytes:
    """Returns one `tf.train.Example`. `boxes` is [N, 4], in which rows of zeros are padding."""
    example = tf.train.Example()
    features = example.features.feature
    features[IMAGE].bytes_list.value.append(image)
    features[LABEL].int64_list.value.append(label)
    features["image/class/text"].bytes_list.value.append(text.encode(errors="backslashreplace"))
    if boxes is not None and len(boxes := boxes[boxes.any(axis=1)]):
        for key, values in zip(CORNERS, boxes.T.tolist(), strict=True):
            features[key].float_list.value.extend(values)
        features["image/object/bbox/label"].int64_list.value.extend([label] * len(boxes))
    return example.SerializeToString(deterministic=True)
