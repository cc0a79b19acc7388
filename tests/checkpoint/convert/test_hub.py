"""Addresses on the hub, whose client's download is replaced."""

from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub.utils import EntryNotFoundError, LocalEntryNotFoundError

from runner import UserError
from runner.checkpoint.convert import hub
from runner.errors import Origin
from tests.tools import DATA

HERE = Origin("test")


@pytest.fixture(autouse=True)
def files(monkeypatch):
    """What the hub answers for each (model, file, revision): a path, or an error."""
    answers = {}

    def download(model, name, *, revision):
        answer = answers.get((model, name, revision), EntryNotFoundError("404"))
        if isinstance(answer, Exception):
            raise answer
        return str(answer)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return answers


def test_safetensors_are_preferred(files):
    files["me/net.a1", "pytorch_model.bin", None] = "pickled"
    assert hub.fetch("hf:me/net.a1", HERE) == Path("pickled")
    files["me/net.a1", "model.safetensors", None] = "safe"
    assert hub.fetch("hf:me/net.a1", HERE) == Path("safe")


def test_a_file_and_a_revision(files):
    files["me/net", "best/w.pth", "refs/pr/1"] = "found"
    assert hub.fetch("hf:me/net/best/w.pth@refs/pr/1", HERE) == Path("found")


def test_a_model_without_the_usual_files():
    with pytest.raises(UserError, match=r"me/net has none of the files model\.safetensors"):
        hub.fetch("hf:me/net", HERE)


@pytest.mark.parametrize("error", [LocalEntryNotFoundError("No\nroute."), OSError("No route")])
def test_a_failure_gives_its_cause(files, error):
    files["me/net", "model.safetensors", None] = error
    with pytest.raises(UserError, match=r"cannot fetch hf:me/net \(No route\)"):
        hub.fetch("hf:me/net", HERE)


def test_offline_the_cache_serves_whichever_file_it_has(files):
    files["me/net", "model.safetensors", None] = LocalEntryNotFoundError("offline")
    files["me/net", "pytorch_model.bin", None] = "cached"
    assert hub.fetch("hf:me/net", HERE) == Path("cached")


@pytest.mark.parametrize("address", ["hf:", "hf:net", "hf://me/net", "hf:me/net/../w", "hf:me/n@"])
def test_a_malformed_address(address):
    with pytest.raises(UserError, match="is no address on the hub"):
        hub.check(address, HERE)


def test_convert_reads_what_was_fetched(cli, tiny, files):
    files["me/net", "model.safetensors", None] = DATA / "convert/state.safetensors"
    result = cli("tiny.yaml convert.from=hf:me/net convert.rename.slice=tiny/logits/biases convert")
    assert "Converted 1 of 4 weights" in result.err
