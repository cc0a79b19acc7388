"""What the benchmarks share: measuring fresh processes in turns, and medians with their range."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

CONTENDERS = Path(__file__).absolute().parent / "contenders"


class Finish(NamedTuple):
    """How long a process took, and what it printed."""

    seconds: float
    output: str


def timed(command: Sequence[object], folder: str | Path) -> Finish:
    """Runs a command in `folder`, and ends the race if it fails."""
    words, start = list(map(str, command)), time.perf_counter()
    result = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(words)[:200]} failed:\n{result.stderr}")
    return Finish(time.perf_counter() - start, result.stdout)


def timed_until(text: str, command: Sequence[object], folder: str | Path) -> Finish:
    """Is `timed`, but kills the command at the first line of either stream that has `text`."""
    words, start, output = list(map(str, command)), time.perf_counter(), ""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, cwd=folder, text=True, **streams) as process:
        for line in process.stdout:
            output += line
            if text in line:
                process.kill()
                return Finish(time.perf_counter() - start, output)
    raise SystemExit(f"{' '.join(words)[:200]} never printed {text!r}:\n{output}")


def peak_megabytes(folder: Path, *words: str) -> float:
    """Runs runner in `folder`, which also gets its cache. Returns the most memory that it held."""
    command = [sys.executable, "-m", "runner", "system.log.level=warn", *words]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return usage.ru_maxrss / 1000


def top1(printed: str) -> float:
    """Returns the last top-1 accuracy that a command has printed, in percent."""
    return float(re.findall(r"^top1: ([\d.]+)%", printed, re.MULTILINE)[-1])


def in_turns(commands: Mapping[str, Sequence[object]], turn: int) -> Iterator[tuple[str, Sequence]]:
    """Yields the contenders with their commands. Another one goes first in each `turn`."""
    entries = list(commands.items())
    yield from entries[turn % len(entries) :] + entries[: turn % len(entries)]


def runner_in(checkout: str | Path) -> list[str]:
    """Returns the command that runs the runner of a checkout, with this interpreter's libraries."""
    if not Path(checkout, "runner/__main__.py").exists():
        raise SystemExit(f"{checkout} is no checkout of runner.")
    return ["env", f"PYTHONPATH={Path(checkout).absolute()}", sys.executable, "-m", "runner"]


def spread(figures: Sequence[float], form: str = ",.0f") -> str:
    """Returns the median, followed by the range."""
    return f"{statistics.median(figures):{form}} ({min(figures):{form}} to {max(figures):{form}})"
