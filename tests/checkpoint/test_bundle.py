"""Checkpoints that TensorFlow wrote, as mayo and as other programs name them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from runner import Config, Train, UserError
from runner.checkpoint import formats
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.formats import bundle
from runner.lazy import tf, v1
from tests.tools import DATA, arrays_of, assert_same_arrays, once

pytestmark = pytest.mark.grappler(False)

W = {"w": np.arange(3, dtype=np.float32)}


def write(prefix, arrays, **options):
    """Saves as TensorFlow 1 programs do, which also rewrites the manifest."""
    Path(prefix).parent.mkdir(parents=True, exist_ok=True)
    with tf.Graph().as_default(), v1.Session() as session:
        variables = {name: v1.Variable(value) for name, value in arrays.items()}
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(variables, **options)
        saver.save(session, str(Path(prefix).absolute()), write_meta_graph=False)


def state_of(*words):
    with Train(Config("tiny.yaml", *words)) as session:
        return session.state()


@pytest.fixture
def weights(tiny):
    """Returns random weights for tiny.yaml."""
    shapes = {"conv/weights": (3, 3, 1, 4), "conv/biases": 4}
    shapes |= {"logits/weights": (36, 3), "logits/biases": 3}
    random = np.random.default_rng(0)
    return {f"tiny/{name}": random.random(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize("suffix", ["", ".index", ".data-00000-of-00001"])
def test_what_mayo_wrote(suffix):
    prefix = DATA / "nets/sequential/checkpoint-2"
    found, stored = formats.read(Path(f"{prefix}{suffix}")), tf.train.load_checkpoint(str(prefix))
    names = stored.get_variable_to_shape_map().keys() - {"imgs_seen", "mayo/config"}
    assert_same_arrays(dict(found.arrays()), {name: stored.get_tensor(name) for name in names})
    assert found.metadata.progress.examples == stored.get_tensor("imgs_seen") > 0


def test_progress_and_configuration_are_no_variables():
    write("c", W | {"imgs_seen": np.int64(80), "global_step": 10, "mayo/config": "name: é"})
    found = formats.read(Path("c"))
    assert list(found.entries) == ["w"]
    assert (found.metadata.progress.step, found.metadata.progress.examples) == (10, 80)
    assert found.metadata.config == "name: é"


def test_the_single_file_of_early_tensorflow():
    write("model.ckpt", W, write_version=v1.train.SaverDef.V1)
    assert_same_arrays(dict(formats.read(Path("model.ckpt")).arrays()), W)


@pytest.mark.parametrize("folder", ["run [1]", "a*b?", "模型"])
def test_any_folder_name(folder):
    write("plain/c-1", W)
    Path("plain").rename(folder)
    assert_same_arrays(dict(RunFolder(folder).latest().arrays()), W)


@pytest.mark.parametrize("stem", ["checkpoint", "model.ckpt", "模型"])
def test_the_latest_is_the_manifests_or_else_the_highest(stem):
    for number in (10, 9):
        write(f"written/{stem}-{number}", W)
    folder = RunFolder(Path("written").rename("moved"))
    assert folder.latest().path.name == f"{stem}-9"
    Path("moved/checkpoint").unlink()
    assert folder.latest().path.name == f"{stem}-10"


def test_without_a_manifest_mayos_latest_is_the_latest():
    for name in ("latest", "checkpoint-3"):
        write(f"run/{name}", W)
    Path("run/checkpoint").unlink()
    assert RunFolder("run").latest().path.name == "latest"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (b'model_checkpoint_path: "C:\\\\runs\\\\model.ckpt-5"\r\n', "model.ckpt-5"),
        (b'model_checkpoint_path: "/runs/\\303\\251-5"\n', "é-5"),
        (b"# Edited.\n model_checkpoint_path : 'a-5' last_preserved_timestamp: 1.5e9", "a-5"),
        pytest.param(
            b'model_checkpoint_path: "a-5"\n' + b'all_model_checkpoint_paths: "a-1"\n' * 3000,
            "a-5",
            id="long",
        ),
        (b'model_checkpoint_path: "a-', None),
        (b"", None),
        (b"\xff\x00 no manifest", None),
    ],
)
def test_manifests_from_other_machines(text, name):
    Path("checkpoint").write_bytes(text)
    assert bundle.newest_in(Path()) == name


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(
    ("optimizer", "slots"),
    [
        ("momentum", ["Momentum"]),
        ("rmsprop", ["RMSProp", "RMSProp_1"]),
        ("adam", ["Adam", "Adam_1"]),
    ],
)
def test_training_takes_up_the_optimizer_and_progress(
    tiny, weights, optimizer, slots, has_manifest
):
    arrays = weights | {
        f"{name}/{slot}": value / (2 + index)
        for name, value in weights.items()
        for index, slot in enumerate(slots)
    }
    if optimizer == "adam":
        arrays |= {"beta1_power": np.float32(0.5), "beta2_power": np.float32(0.75)}
    write(tiny / "checkpoint-1", arrays | {"imgs_seen": np.int64(40)})
    if not has_manifest:
        (tiny / "checkpoint").unlink()
    state = state_of(f"train.optimizer={optimizer}")
    assert_same_arrays(dict(state.arrays()), arrays)
    assert (state.metadata.progress.examples, state.metadata.progress.epoch) == (40, 1)


def test_resuming_from_mayos_checkpoint_matches_an_unbroken_run(cli, tiny):
    once(cli, "tiny.yaml train")
    whole = tiny.rename("whole")
    write(tiny / "checkpoint-1", arrays_of(whole / "checkpoint-1.hdf5") | {"imgs_seen": 40})
    cli("tiny.yaml train")
    assert_same_arrays(*(arrays_of(each / "checkpoint-2.hdf5") for each in (tiny, whole)))
    assert RunFolder(tiny).latest().path.suffix == ".hdf5"


def test_a_global_step_counts_towards_max_steps(cli, tiny, weights):
    write(tiny / "model.ckpt-100", weights | {"global_step": np.int64(100)})
    cli("tiny.yaml system.max_steps=102 train")
    assert RunFolder(tiny).latest().metadata.progress.step == 102


def test_loading_by_number_name_or_path(cli, tiny, weights):
    write(tiny / "checkpoint-0", weights)
    write(tiny / "model.ckpt-7", weights)
    write("elsewhere/model.ckpt-7", weights)
    write(tiny / "checkpoint-1", W)
    loads = ("0", "model.ckpt-7", "elsewhere/model.ckpt-7")
    assert len({cli(f"tiny.yaml system.checkpoint.load={each} eval").out for each in loads}) == 1
    assert "tiny/conv/weights is missing" in cli("tiny.yaml eval", status=2).err


@pytest.mark.parametrize("stem", ["checkpoint", "model.ckpt"])
def test_eval_all_scores_each(cli, tiny, weights, stem):
    for number in (901, 902):
        write(tiny / f"{stem}-{number}", weights)
    out = cli("tiny.yaml eval-all").out
    assert out.index("901") < out.index("902")


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".data-00000-of-00001", None, "00001: is missing"),
        (".data-00000-of-00001", lambda data: data[:4], "damaged"),
        (".data-00000-of-00001", lambda data: data[::-1], "damaged"),
        (".data-00000-of-00001", lambda _: b"version https://git-lfs.github.com", "git lfs pull"),
        (".index", lambda data: data[:-9], "damaged"),
        (".index", lambda _: b"", "damaged"),
    ],
)
def test_damage_names_the_file(suffix, damage, message):
    write("model.ckpt-1", W)
    file = Path(f"model.ckpt-1{suffix}")
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(UserError, match=rf"^model\.ckpt-1.*{message}"):
        dict(formats.read(Path("model.ckpt-1")).arrays())


def test_an_incomplete_latest_is_passed_over():
    write("run/checkpoint-1", W)
    shutil.copy("run/checkpoint-1.index", "run/checkpoint-2.index")
    Path("run/checkpoint").unlink()
    assert RunFolder("run").latest().path.name == "checkpoint-1"
