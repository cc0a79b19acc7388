"""Races the training steps of runner, Keras and PyTorch. Run nothing else meanwhile.

Usage:
  speed.py --torch=PYTHON [--rounds=N] [--compile] [--precision=NAME] [<network>...]

Options:
  --torch=PYTHON    An interpreter that has torch and numpy.
  --rounds=N        The runs to take each median of [default: 3].
  --compile         Race runner against torch.compile alone.
  --precision=NAME  Only float32, or only bfloat16.

The networks are those of contenders/protocol.py.
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from contenders.protocol import CLASSES, WORKS
from docopt import docopt
from races import CONTENDERS, in_turns, spread, timed

from runner.report.tables import Table


def write_data(folder: Path, name: str) -> None:
    """Gives all contenders the same images. A step's time does not depend on their pixels."""
    work = WORKS[name]
    shape = 16 * work.batch, work.side, work.side, work.channels
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    np.savez(folder / name, x_train=noise, y_train=np.arange(len(noise)) % CLASSES)


def commands_for(race: tuple[str, str], torch: str, compiles: bool) -> dict[str, list[object]]:
    own, keras = ([sys.executable, CONTENDERS / f"with_{k}.py", *race] for k in ("runner", "keras"))
    eager = [torch, CONTENDERS / "with_torch.py", *race]
    if compiles:
        return {"runner": own, "torch.compile": [*eager, "compile"]}
    return {"runner": own, "Keras": keras, "PyTorch": eager}


def main() -> None:
    arguments = docopt(__doc__)
    networks, chosen = arguments["<network>"] or WORKS, arguments["--precision"]
    precisions = [chosen] if chosen else ["float32", "bfloat16"]
    rates = {(name, each): defaultdict(list) for name in networks for each in precisions}
    with tempfile.TemporaryDirectory() as folder:
        for name in networks:
            write_data(Path(folder), name)
        for turn in range(int(arguments["--rounds"])):
            for race, found in rates.items():
                commands = commands_for(race, arguments["--torch"], arguments["--compile"])
                for who, command in in_turns(commands, turn):
                    finish = timed(command, folder)
                    found[who].append(rate := float(finish.output.split()[-1]))
                    print(*race, who, f"{rate:.5g} in {finish.seconds:.0f} s", file=sys.stderr)
    rows, ratios = [], []
    for race, found in rates.items():
        own, *peers = map(statistics.median, found.values())
        ratios.append(own / max(peers))
        rows.append((*race, *map(spread, found.values()), f"{ratios[-1]:.2f}"))
    Table(("images a second", "precision", *found, "ratio"), rows).show()
    print(f"The geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
