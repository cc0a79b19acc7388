"""Times the commands that need no TensorFlow, as whole processes. Install the wheel first."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNNER = [sys.executable, "-m", "runner"]
FILES = "lenet5.yaml digits.yaml"
LINES = [
    "--help",
    *(
        f"{FILES} {each}"
        for each in ("export", "sytem.seed=1", "explain", "check", "schema", "runs")
    ),
]


def seconds(command: list[str], folder: Path) -> float:
    """Returns the median of nine runs."""
    times = []
    for _ in range(9):
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        words = f"{FILES} system.log.level=error train eval".split()
        subprocess.run([*RUNNER, *words], cwd=folder, check=True)
        for line in LINES:
            print(f"runner {line}: {seconds([*RUNNER, *line.split()], folder):.2f} s")
        script = subprocess.check_output([*RUNNER, "--completion=bash"], text=True)
        ask = "COMP_WORDS=(runner system.); COMP_CWORD=1; _runner"
        print(f"completion: {seconds(['bash', '-c', script + ask], folder):.3f} s")
        for seed in range(1000):
            copy = folder / f"many/{seed}"
            records = shutil.ignore_patterns("*.hdf5", "events.*")
            shutil.copytree(folder / "checkpoints/lenet5/digits", copy, ignore=records)
            manifest = json.loads((copy / "run.json").read_text())
            manifest["settings"]["system.seed"] = str(seed)
            (copy / "run.json").write_text(json.dumps(manifest))
        print(f"1,000 runs: {seconds([*RUNNER, 'report.folder=many', 'runs'], folder):.2f} s")


if __name__ == "__main__":
    main()
