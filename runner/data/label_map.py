"""The label maps of TensorFlow's Object Detection API, which are in protobuf's text format."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

from runner.errors import Origin, UserError

_FIRST_ITEM = re.compile(r"^\s*item\s*:?\s*[{<]", re.MULTILINE)
_EXAMPLE = "A label map has entries such as item { id: 1 name: 'cat' }."


class Item(NamedTuple):
    """One class of a label map.

    Attributes:
        name: What annotations call it. In COCO's map, that is a code such as `/m/01g317`.
        shown: Its `display_name`, or else its `name`.
    """

    name: str
    shown: str


def is_label_map(file: Path, text: str) -> bool:
    """Tells a label map from a list of names. People also save it as `label_map.txt`."""
    return file.suffix.lower() == ".pbtxt" or bool(_FIRST_ITEM.search(text))


def parse(file: Path, text: str) -> dict[int, Item]:
    """Returns the classes by their ids, in that order, without a background of id 0."""
    from google.protobuf import text_format

    try:
        entries = text_format.Parse(text, _message(), allow_unknown_field=True).item
    except (text_format.ParseError, RecursionError) as error:
        cause = re.sub(r"^\d+:\d+ : ('.*?': )?", "", str(error)).rstrip(".")[:200]
        line = error.GetLine() if isinstance(error, text_format.ParseError) else None
        raise UserError(f"is no label map ({cause}). {_EXAMPLE}", Origin(str(file), line)) from None
    items: dict[int, Item] = {}
    for place, entry in enumerate(entries, 1):
        name, shown = entry.name.strip(), entry.display_name.strip()
        if not entry.HasField("id") or not 0 <= entry.id < 1 << 20 or not (name or shown):
            message = f"item {place} needs a name, and an id from 1 to a million. {_EXAMPLE}"
            raise UserError(message, Origin(str(file)))
        if entry.id in items:
            message = f"item {place} has the id {entry.id} of an earlier one. Give each its own."
            raise UserError(message, Origin(str(file)))
        items[entry.id] = Item(name or shown, shown or name)
    if 0 in items and items[0].name.lower() in ("background", "none_of_the_above"):
        del items[0]
    if not items:
        raise UserError(f"has no class. {_EXAMPLE}", Origin(str(file)))
    return dict(sorted(items.items()))


def _message() -> Any:
    """Returns an empty `StringIntLabelMap`, with those of its fields that matter here."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="label_map.proto")
    item = schema.message_type.add(name="Item")
    item.field.add(name="name", number=1, type=field.TYPE_STRING)
    item.field.add(name="id", number=2, type=field.TYPE_INT32)
    item.field.add(name="display_name", number=3, type=field.TYPE_STRING)
    schema.message_type.add(name="LabelMap").field.add(
        name="item", number=1, type=field.TYPE_MESSAGE, type_name="Item", label=field.LABEL_REPEATED
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("LabelMap"))()
