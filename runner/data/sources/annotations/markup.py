"""Reading XML into elements that know their line. Entities are refused, so none is expanded."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from runner.data.sources.base import BadExample
from runner.errors import Origin

MAX_BYTES = 1 << 24


@dataclass
class Element:
    """An element, with its tag in lower case and without any namespace prefix."""

    tag: str
    origin: Origin
    inside: list[Element] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    def children(self, tag: str) -> list[Element]:
        """Returns the elements of one kind directly inside this one."""
        return [each for each in self.inside if each.tag == tag]

    def child(self, tag: str) -> Element | None:
        """Returns the first of those."""
        return next(iter(self.children(tag)), None)

    def text_of(self, tag: str) -> str:
        """Returns its text with the white space evened out, or nothing if it is absent."""
        return " ".join("".join(child.pieces).split()) if (child := self.child(tag)) else ""


def read(path: Path) -> Element:
    """Returns the root element of a file, or raises BadExample."""
    from xml.parsers import expat

    parser, open_elements = expat.ParserCreate(), [Element("", Origin(str(path)))]

    def here() -> Origin:
        return Origin(str(path), parser.CurrentLineNumber)

    def start(tag: str, attributes: object) -> None:
        open_elements[-1].inside.append(element := Element(tag.lower().rpartition(":")[2], here()))
        open_elements.append(element)

    def refuse(name: str, *details: object) -> None:
        raise BadExample(f"uses the XML entity {name!r}, and runner expands none.", here())

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: open_elements.pop()
    parser.CharacterDataHandler = lambda text: open_elements[-1].pieces.append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    parser.buffer_text = True
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadExample(f"is larger than the limit of {MAX_BYTES:,} bytes.", Origin(str(path)))
        parser.Parse(path.read_bytes(), True)
    except OSError as error:
        raise BadExample(f"cannot be read: {error.strerror}.", Origin(str(path))) from None
    except (expat.ExpatError, ValueError, LookupError) as error:  # The others are for encodings.
        cause = str(error).partition(": line")[0]
        raise BadExample(f"is no well-formed XML in UTF-8 ({cause}).", here()) from None
    return open_elements[0].inside[0]
