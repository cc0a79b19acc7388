import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from runner.control import signals
from runner.errors import Stopped


def terminate():
    signal.raise_signal(signal.SIGTERM)


class Finalised:
    def __del__(self):
        terminate()


def caught():
    with suppress(BaseException):
        terminate()


def replaced():
    try:
        terminate()
    except BaseException:
        raise TypeError("cannot convert to a tensor") from None


@pytest.mark.parametrize("library", [Finalised, caught, replaced])
def test_a_stop_gets_through_whatever_code_it_lands_in(library):
    start = time.monotonic()
    with pytest.raises(Stopped, match="143"), signals.owned():
        library()
        time.sleep(20)
    assert time.monotonic() - start < 15


def test_cleaning_up_after_a_stop_is_not_interrupted():
    done = []
    with pytest.raises(Stopped, match="143"), signals.owned():
        try:
            terminate()
        finally:
            time.sleep(0.15)
            done.append(True)
    assert done


def test_an_interrupt_while_runner_is_imported_ends_quietly():
    Path("yaml.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGINT)\n")
    done = subprocess.run([sys.executable, "-m", "runner", "--help"], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_names_outside_ascii_work_in_the_plain_locale():
    Path("a.yaml").write_text("_import: é.yaml", encoding="utf-8")
    Path("é.yaml").write_text("dataset.name: 鸸鹋", encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "runner", "a.yaml", "dataset.select.classes=[gâteau]", "explain"],
        env=os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"},
        capture_output=True,
        encoding="utf-8",
    )
    assert "dataset.name: 鸸鹋  # é.yaml:1" in done.stdout, done.stderr
    assert "classes: [gâteau]" in done.stdout
