import io
import pdb

import pytest


def test_the_console_has_the_session(cli, tiny, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    monkeypatch.setattr("sys.stdin", io.StringIO("config['model.name']\nsession.train()\n"))
    assert "'tiny'" in cli("tiny.yaml interact").out
    assert (tiny / "checkpoint-2.hdf5").exists()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_debugger_opens_only_on_a_terminal(cli, tiny, monkeypatch, is_terminal):
    opened = []
    monkeypatch.setattr(pdb.Pdb, "interaction", lambda self, frame, trace: opened.append(trace))
    monkeypatch.setattr("sys.stdin.isatty", lambda: is_terminal)
    cli("tiny.yaml system.pdb.use=true train.learning_rate=1e30 train", status=1)
    assert len(opened) == is_terminal
