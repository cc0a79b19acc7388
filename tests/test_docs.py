import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.grappler(False)

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_python_examples_run(capsys):
    for block in blocks("docs/python.md", "python"):
        exec(block, {})
    lines = capsys.readouterr().out.splitlines()
    assert next(float(line) for line in lines if line.startswith("0.")) > 0.9


def test_the_readmes_network_trains(cli):
    Path("small.yaml").write_text(blocks("README.md", "yaml")[0])
    assert "[355 images]" in cli("small.yaml digits.yaml system.max_steps=2 train eval").out


def test_ci_runs_the_readmes_test_command():
    assert blocks("README.md", "sh")[1].strip() in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_tutorial_runs(cli):
    with np.load(ROOT / "configs/datasets/digits.npz") as digits:
        for index, (image, label) in enumerate(
            zip(digits["x_train"][:90], digits["y_train"], strict=False)
        ):
            Path(f"photos/{label % 3}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.reshape(8, 8)).save(f"photos/{label % 3}/{index}.png")
    for text in blocks("docs/tutorial.md", "yaml"):
        Path(text.split()[1]).write_text(text)
    # To be quick, the sweep has one trial and the runs one epoch.
    Path("photos.yaml").write_text(
        Path("photos.yaml").read_text().replace("epochs: 15", "epochs: 1")
    )
    Path("tune.yaml").write_text(Path("tune.yaml").read_text().replace("trials: 8", "trials: 1"))
    for line in "".join(blocks("docs/tutorial.md", "sh")).splitlines():
        cli(line.removeprefix("runner "))
    assert Path("exports/small.int8.tflite").exists()
    assert "trial-0" in Path("report.html").read_text()
