"""Reading XML files, with line numbers for error messages. Files with entities are refused."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path

from runner.data.sources.base import BadExample
from runner.errors import Origin

MAX_BYTES = 1 << 24

_DECLARED = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)["']""")
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
"""What Windows writes under these names, and what browsers read them as."""


@dataclass
class Element:
    """An element, with its tag in lower case and without any namespace prefix."""

    tag: str
    origin: Origin
    inside: list[Element] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    def children(self, tag: str) -> list[Element]:
        """Returns the elements named `tag` that are directly inside this one."""
        return [each for each in self.inside if each.tag == tag]

    def child(self, tag: str) -> Element | None:
        """Returns the first child named `tag`, or None."""
        return next(iter(self.children(tag)), None)

    def text_of(self, tag: str) -> str:
        """Returns the text of the child `tag` with white space collapsed, or '' if it is absent."""
        return " ".join("".join(child.pieces).split()) if (child := self.child(tag)) else ""


def read(path: Path) -> Element:
    """Returns the root element of a file, or raises BadExample."""
    from xml.sax import ContentHandler, SAXParseException

    from defusedxml import EntitiesForbidden
    from defusedxml.expatreader import create_parser

    # The SAX parser is used because ElementTree drops the line numbers that errors must give.
    # It never loads an external DTD, so a file may name one.
    parser = create_parser(forbid_external=False)
    open_elements = [Element("", Origin(str(path)))]

    def here() -> Origin:
        return Origin(str(path), parser.getLineNumber())

    class Builder(ContentHandler):
        def startElement(self, name: str, attrs: object) -> None:
            element = Element(name.lower().rpartition(":")[2], here())
            open_elements[-1].inside.append(element)
            open_elements.append(element)

        def endElement(self, name: str) -> None:
            open_elements.pop()

        def characters(self, content: str) -> None:
            open_elements[-1].pieces.append(content)

        def skippedEntity(self, name: str) -> None:  # One that the file uses but does not declare.
            raise EntitiesForbidden(name, None, None, None, None, None)

    parser.setContentHandler(Builder())
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadExample(f"is larger than the limit of {MAX_BYTES:,} bytes.", Origin(str(path)))
        parser.feed(_as_declared(path))
        parser.close()
    except OSError as error:
        raise BadExample(f"cannot be read: {error.strerror}.", Origin(str(path))) from None
    except EntitiesForbidden as error:
        message = f"uses the XML entity {error.name!r}, and runner expands none."
        raise BadExample(message, here()) from None
    except (SAXParseException, ValueError, LookupError) as error:  # The last two: bad encodings.
        cause = error.getMessage() if isinstance(error, SAXParseException) else error
        raise BadExample(f"is no well-formed XML in UTF-8 ({cause}).", here()) from None
    return open_elements[0].inside[0]


def _as_declared(path: Path) -> str | bytes:
    """Returns a file's text if it declares an encoding, and else its bytes for the parser.

    The parser itself knows no multi-byte encodings besides Unicode's.
    """
    data = path.read_bytes()
    if not (declared := _DECLARED.match(data)):
        return data
    name = declared[1].decode()
    try:
        codec = codecs.lookup(name).name
        return data.decode(_SUPERSETS.get(codec, codec))
    except (LookupError, UnicodeError) as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        cause = "which is unknown" if isinstance(error, LookupError) else "and is not in that"
        raise BadExample(
            f"declares the encoding {name}, {cause}.", Origin(str(path), line)
        ) from None
