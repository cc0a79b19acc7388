from collections import Counter
from pathlib import Path

import runner

PACKAGE = Path(runner.__file__).parent


def test_no_package_has_more_than_14_modules():
    counts = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > 14} == {}


def test_the_architecture_names_every_package():
    text = (PACKAGE.parent / "docs/architecture.md").read_text()
    packages = [path.parent.name for path in PACKAGE.glob("*/__init__.py")]
    assert "sessions" in packages
    assert [name for name in packages if f"`{name}/`" not in text] == []
