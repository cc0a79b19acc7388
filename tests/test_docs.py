import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_python_examples_run(capsys):
    for block in blocks("docs/python.md", "python"):
        exec(block, {})
    assert float(capsys.readouterr().out.split()[0]) > 0.9


def test_the_readmes_network_trains(cli):
    Path("small.yaml").write_text(blocks("README.md", "yaml")[0])
    assert "[355 images]" in cli("small.yaml digits.yaml system.max_steps=2 train eval").out


def test_ci_runs_the_readmes_test_command():
    assert blocks("README.md", "sh")[1].strip() in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
