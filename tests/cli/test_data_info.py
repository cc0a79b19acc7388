from pathlib import Path

import numpy as np
from PIL import Image


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_both_splits_are_counted(cli, tiny):
    out = cli("tiny.yaml data-info").out
    assert ["0", "0", "14", "7"] in rows(out)
    assert "validate: 23 examples, 0 unreadable, height 6, width 6" in out
    assert Image.open("plots/tiny/blobs/batch.png").format == "PNG"


def test_a_folder_needs_no_model_and_its_bad_files_are_listed(cli):
    for side, name in enumerate([r"$\nosuch$", "猫"], 8):
        Path("photos", name).mkdir(parents=True)
        Image.new("RGB", (12, side)).save(Path("photos", name, "a.png"))
    Path("photos/猫/bad.jpg").write_text("no image")
    line = "folder.yaml dataset.path.train=photos dataset.hold_out=0 system.batch_size_per_gpu=3"
    out = cli(f"{line} data-info").out
    assert ["1", "猫", "2"] in rows(out)
    assert "3 examples, 1 unreadable, height 8 to 9, width 12\n  photos/猫/bad.jpg" in out
    assert Path("plots/photos/batch.png").exists()


def test_cifar_100_has_the_names_of_its_fine_labels(cli):
    Path("cifar-100-binary").mkdir()
    data = np.random.default_rng(0).integers(0, 256, (2, 3074), dtype=np.uint8)
    data[:, :2] = 19, 99
    for name in ("train", "test"):
        data.tofile(f"cifar-100-binary/{name}.bin")
    out = cli("cifar100.yaml system.batch_size_per_gpu=2 data-info").out
    assert ["99", "worm", "2", "2"] in rows(out)
