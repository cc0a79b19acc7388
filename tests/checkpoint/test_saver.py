from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from runner import RunError, Saver, UserError
from runner.lazy import tf, v1

VALUES = {
    "scope/w": np.arange(6, dtype=np.float32).reshape(2, 3),
    "scope/w/Momentum": np.float16([0.1, 2]),
    "scope/w/inner/mask": np.array([True, False]),
    "count": np.int64(2**40 + 1),
    "text": np.array(b"caf\xc3\xa9", object),
}


@pytest.fixture
def session():
    with tf.Graph().as_default() as graph, v1.Session() as session:
        for name, value in VALUES.items():
            v1.Variable(value, name=name)
        session.run(v1.global_variables_initializer())
        graph.finalize()
        yield session


def test_a_round_trip_keeps_names_dtypes_and_values(session):
    saver = Saver()
    path = saver.save(session, "deep/model", global_step=7)
    assert path == "deep/model-7.hdf5"
    with h5py.File(path) as file:
        assert_array_equal(file["scope/w"], VALUES["scope/w"])
        assert file["scope/w:Momentum"].dtype == np.float16
        assert file.attrs["step"] == 7
    saver.assign(
        session,
        {name: np.zeros_like(v) for name, v in VALUES.items() if name != "text"} | {"text": b""},
    )
    saver.restore(session, path)
    restored = dict(saver.fetch(session))
    assert restored.keys() == VALUES.keys()
    for name, value in restored.items():
        assert_array_equal(value, VALUES[name], strict=True)


def test_values_move_in_bounded_chunks(session):
    sizes = []

    class Watcher:
        def run(self, fetches, feeds=None):
            sizes.append(len(fetches))
            return session.run(fetches, feeds)

    saver = Saver(v1.global_variables()[:4], chunk_bytes=16)
    saver.restore(Watcher(), saver.save(Watcher(), "model"))
    assert sizes == [1, 3, 1, 3]


def test_a_failed_save_leaves_the_earlier_file(session, monkeypatch):
    before = Path(Saver().save(session, "model")).read_bytes()

    def fail(descriptor):
        raise OSError(28, "full")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(RunError, match="No space left"):
        Saver(v1.global_variables()[:1]).save(session, "model")
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_a_mismatch_shows_both_sides(session):
    w, momentum = v1.global_variables()[:2]
    Saver([w]).save(session, "model")
    with pytest.raises(
        UserError, match=r"stored as float32 \[2, 3\] and must be float16 \[2\], x is missing"
    ):
        Saver({"scope/w": momentum, "x": w}).restore(session, "model")


@pytest.mark.parametrize("kind", ["link", "storage"])
def test_links_to_other_files_are_refused(session, kind):
    Saver().save(session, "other")
    with h5py.File(Saver().save(session, "model"), "a") as file:
        if kind == "link":
            file["extra"] = h5py.ExternalLink("other.hdf5", "count")
        else:
            file.create_dataset("extra", (1,), "u1", external=[("other.hdf5", 0, 1)])
    with pytest.raises(UserError, match="link to data elsewhere"):
        Saver().restore(session, "model.hdf5")


def test_bfloat16_is_kept_bit_for_bit():
    bits = np.arange(2**16, dtype=np.uint16)
    with tf.Graph().as_default(), v1.Session() as session:
        v1.Variable(tf.zeros([2**16], tf.bfloat16), name="w")
        saver = Saver()
        saver.assign(session, {"w": bits.view(tf.bfloat16.as_numpy_dtype)})
        saver.restore(session, saver.save(session, "model"))
        assert_array_equal(dict(saver.fetch(session))["w"].view(np.uint16), bits)


def test_assign_names_a_mistake(session):
    with pytest.raises(UserError, match="Did you mean 'count'"):
        Saver().assign(session, {"cuont": 1})
    with pytest.raises(UserError, match=r"shape \[2, 3\], not \[6\]"):
        Saver().assign(session, {"scope/w": np.zeros(6)})
