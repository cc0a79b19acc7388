import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner.checkpoint.convert import hub
from runner.selftest import speed
from tests import scenes

pytestmark = pytest.mark.grappler(False)

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MOST_WORDS = 20_000

ONE_STEP = ["system.max_steps=1", "system.batch_size_per_gpu=4"]
SMALL_RESNET = [
    *ONE_STEP,
    "dataset.task.preprocess.shape={height: 32, width: 32}",
    "model.layers._stage.graph.with=[block0]",
]
GUIDES = {
    "training": (ONE_STEP, "top1: ", "checkpoints/lenet5/digits/step-1.hdf5"),
    "fine-tuning": (SMALL_RESNET, "top1: ", "checkpoints/timm_resnet18/photos/converted.hdf5"),
    "detection": (SMALL_RESNET, "mAP: ", "runs/detector/outputs/detect/*.png"),
    "segmentation": (SMALL_RESNET, "mIoU: ", "runs/segmenter/outputs/masks/*.png"),
    "shrinking": (
        [*ONE_STEP, "shrink.epochs=0.005"],
        "bytes as tflite",
        "exports/lenet5_macs40.tflite",
    ),
    "scaling": ([], "several towers agree with one", None),
}
"""The overrides that make each guide's first command quick, and what it must print and write."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """Returns the words that each `runner` command of a page is given."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("runner ")]


def documented_plugins():
    """Returns one module with the classes that docs/plugins.md shows or links to."""
    shown = blocks("docs/plugins.md", "python")
    return "\n".join([(ROOT / "examples/kinds.py").read_text(), *shown])


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def write_photos(count):
    with np.load(ROOT / "configs/datasets/digits.npz") as digits:
        images, labels = digits["x_train"][:count], digits["y_train"][:count]
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(f"photos/{label % 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.reshape(8, 8)).save(f"photos/{label % 3}/{index}.png")


def test_the_python_examples_run(capsys):
    for block in blocks("docs/python.md", "python"):
        exec(block, {})
    lines = capsys.readouterr().out.splitlines()
    assert next(float(line) for line in lines if line.startswith("0.")) > 0.9


def test_ci_runs_the_readmes_test_command():
    assert blocks("README.md", "sh")[1].strip() in (ROOT / ".ci/run").read_text()


def test_the_manual_is_short():
    words = {page.name: len(page.read_text().split()) for page in PAGES}
    del words["reference.md"]  # It is generated.
    assert sum(words.values()) <= MOST_WORDS, words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


@pytest.fixture
def stand_in_for_the_hub(monkeypatch):
    """Gives timm's first filters and its head, as PyTorch lays them out. The rest start afresh."""
    random = np.random.default_rng(0)
    shapes = {"conv1.weight": (64, 3, 7, 7), "fc.weight": (1000, 512), "fc.bias": (1000,)}
    np.savez("timm.npz", **{name: random.normal(0, 0.05, each) for name, each in shapes.items()})
    files = {"hf:timm/resnet18.a1_in1k": Path("timm.npz")}
    monkeypatch.setattr(hub, "fetch", lambda address, origin: files[address])


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guides_first_command_runs(guide, cli, stand_in_for_the_hub, monkeypatch):
    monkeypatch.setattr(speed, "_SECONDS", 0.1)
    if guide == "detection":
        scenes.write_voc("photos", count=10)
    else:
        write_photos(15)
    scenes.write_masks(10)
    scenes.write_images("new", 1)
    overrides, printed, written = GUIDES[guide]
    words = commands(f"docs/{guide}.md")[0]
    first_action = next(n for n, word in enumerate(words) if not re.search(r"=|\.yaml$", word))
    assert printed in cli("", *words[:first_action], *overrides, *words[first_action:]).out
    assert written is None or list(Path().glob(written))


def test_the_network_of_the_first_guide_trains_and_is_tuned(cli):
    write_photos(90)
    network, sweep = (blocks(f"docs/{page}.md", "yaml")[0] for page in ("training", "experiments"))
    # To be quick, the sweep has one trial and the runs one epoch.
    Path("photos.yaml").write_text(network.replace("epochs: 15", "epochs: 1"))
    Path("tune.yaml").write_text(sweep.replace("trials: 8", "trials: 1"))
    found = [*commands("docs/training.md"), *commands("docs/experiments.md")]
    first, _, tuned = (cli("", *words) for words in found if words[0] == "photos.yaml")
    assert "top1: " in first.out
    assert "trial-0" in Path("report.html").read_text()
    assert "Saved checkpoints/small/photos/" in tuned.err
