from pathlib import Path

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image

from runner.report import figures, fonts, marks


@pytest.fixture(autouse=True)
def _with_a_font_whose_cat_is_a_solid_square(monkeypatch):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for point in ((0, 900), (900, 900), (900, 0)):
        pen.lineTo(point)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "cat"])
    builder.setupCharacterMap({ord("猫"): "cat"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "cat": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "cat": (1000, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": "Cat", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path := str(Path("cat.ttf").absolute()))
    Path("damaged.ttf").write_text("no font")
    monkeypatch.setattr(fonts, "_installed", lambda: ["damaged.ttf", path])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    fonts._font_with.cache_clear()
    yield
    fonts._font_with.cache_clear()


def has_solid_square(pixels, side):
    windows = np.lib.stride_tricks.sliding_window_view(pixels.max(axis=2) < 40, (side, side))
    return windows.all(axis=(2, 3)).any()


def test_what_no_font_has_is_told_by_number():
    assert fonts.legible("é猫 狗") == "é猫 \\u72d7"
    assert marks.legible(marks.Mark((0, 0, 1, 1), 3, "小狗 0.90")) == "#3 0.90"


def test_figures_and_marks_use_the_installed_font(caplog):
    figure = figures.figure(1, 0.4)
    figures.text(figure, 0.1, 0.2, "0: 猫", weight="bold")
    figures.save(figure, Path("a.png"))
    assert has_solid_square(np.asarray(Image.open("a.png").convert("RGB")), 10)
    white = np.full((60, 60, 3), 255, np.uint8)
    assert has_solid_square(marks.drawn(white, [marks.Mark((0.5, 0, 1, 1), 0, "猫 1")], 60), 7)
    assert not caplog.messages
