import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from runner import RunError, atomic, outputs

OUT = Path("out")


def contents(folder=OUT):
    files = filter(Path.is_file, folder.rglob("*"))
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def write_folder(path, **files):
    with outputs.replacing(path) as draft:
        draft.mkdir()
        for name, text in files.items():
            (draft / name).write_text(text)


def test_only_an_unedited_output_is_replaced(caplog):
    for text in ("first", "second"):
        outputs.write_text(OUT / "a.txt", text)
    assert (os.listdir(OUT), caplog.messages) == (["a.txt"], [])
    for edit in ("one", "two"):
        (OUT / "a.txt").write_text(edit)
        outputs.write_text(OUT / "a.txt", "third")
    assert contents() == {"a.txt": "third", "a.earlier-1.txt": "one", "a.earlier-2.txt": "two"}
    assert len(caplog.messages) == 2


def test_without_a_ledger_only_what_differs_is_kept():
    outputs.write_text(OUT / "same", "old")
    outputs.write_text(OUT / "other", "old")
    (OUT / "empty").touch()
    shutil.rmtree(".cache/runner/outputs")
    Path(".cache/runner/outputs").touch()  # Now none can be written either.
    for name, text in {"same": "old", "other": "new", "empty": "new"}.items():
        outputs.write_text(OUT / name, text)
    assert contents() == {"same": "old", "other": "new", "other.earlier-1": "old", "empty": "new"}


def test_a_link_is_kept_and_not_written_through():
    outputs.write_text(OUT / "target", "old")
    (OUT / "link").symlink_to("target")
    outputs.write_text(OUT / "link", "new")
    assert contents() == {"target": "old", "link": "new", "link.earlier-1": "old"}
    assert (OUT / "link.earlier-1").is_symlink()


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_a_file_replaces_no_folder_or_pipe(make):
    make("taken")
    with pytest.raises(RunError, match="taken: it is no file"):
        outputs.write_text(Path("taken"), "new")


def test_a_folder_is_merged_and_gives_way_to_a_file():
    write_folder(OUT / "own", a="1")
    write_folder(OUT / "mixed", a="1", b="1")
    for name in ("b", "notes"):
        (OUT / "mixed" / name).write_text("mine")
    write_folder(OUT / "mixed", a="2", b="2")
    merged = {"a": "2", "b": "2", "b.earlier-1": "mine", "notes": "mine"}
    assert contents(OUT / "mixed") == merged
    for name in ("own", "mixed"):
        with outputs.replacing(OUT / name, moves_folder=True) as draft:
            draft.write_text("file")
    assert sorted(os.listdir(OUT)) == ["mixed", "mixed.earlier-1", "own"]
    assert contents(OUT / "mixed.earlier-1") == merged


def test_many_renamed_files_give_one_warning(caplog):
    caplog.set_level(logging.INFO)
    with outputs.one_warning():
        for name in "abc":
            Path(name).write_text("mine")
            outputs.write_text(Path(name), "new")
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]
    assert "3 files" in caplog.messages[1]


def test_an_edited_export_that_the_line_reads_is_kept(cli, tiny):
    assert "warning" not in cli("tiny.yaml export system.seed=1 export").err
    Path("export.yaml").write_text(edited := Path("export.yaml").read_text() + "# Why.\n")
    assert "kept as export.earlier-1.yaml" in cli("export.yaml export").err
    assert "warning" not in cli("export.yaml system.seed=2 export").err
    assert [path.read_text() for path in Path().glob("*earlier*")] == [edited]


@pytest.mark.parametrize("name", ["blobs.npz", "tiny.yaml"])
def test_an_export_aimed_at_an_input_is_refused_before_any_work(cli, tiny, name):
    error = cli(f"tiny.yaml export.path={name} train export-model", status=2).err
    assert f"{name} is a file that runner did not write" in error
    assert not tiny.exists()


KILLED = """
import importlib, os, sys, types
from pathlib import Path
package = sys.modules["runner"] = types.ModuleType("runner")  # This skips runner/__init__.py.
package.__path__ = [sys.argv[1]]
with importlib.import_module("runner.atomic").staged(Path("out/records")) as draft:
    draft.mkdir()
    (draft / "shard").write_text("left")
    os._exit(0)
"""


def test_the_next_write_removes_only_a_killed_writers_drafts():
    with atomic.replacing(OUT / "slow") as draft:
        draft.write_text("live")
        subprocess.run([sys.executable, "-c", KILLED, Path(atomic.__file__).parent], check=True)
        assert "left" in contents().values()
        (OUT / ".records.1.tmp").write_text("mine")
        atomic.write_text(OUT / "next", "next")
        assert "left" not in contents().values()
    assert contents() == {"slow": "live", "next": "next", ".records.1.tmp": "mine"}
    assert len(os.listdir(OUT)) == 3


def test_another_machines_draft_is_removed_once_it_lies_idle():
    (other := OUT / f".runner-{os.getuid()}.tmp/draft-1@elsewhere").mkdir(parents=True)
    (other / ".lock").touch()
    atomic.write_text(OUT / "a", "")
    assert other.exists()
    for path in (other, other / ".lock"):
        os.utime(path, (0, 0))
    atomic.write_text(OUT / "a", "")
    assert os.listdir(OUT) == ["a"]
