"""Times commands against those of an earlier runner. Run nothing else meanwhile.

Usage:
  waiting.py start <checkout> <photographs> [--rounds=N]
  waiting.py cifar <checkout> <cifar> [--torch=PYTHON] [--rounds=N]

Options:
  --torch=PYTHON  An interpreter that has torch, numpy and pillow, to run the same recipe.
  --rounds=N      The runs to take each median of [default: 3].

<checkout> holds the earlier runner. start times a command until it reports its first step: of
ResNet-50 on class folders of photographs, and of a chain of 1,000 layers. cifar races the whole
process of cifar_fast.yaml against the earlier runner's 8 epochs of ResNet-20, on class folders in
train/ and val/, with a seed a round.
"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from depth import SETTINGS, chain
from docopt import docopt
from races import CONTENDERS, Finish, in_turns, runner_in, spread, timed, timed_until, top1

NOW = runner_in(Path(__file__).parents[1])
ONE_STEP = "system.max_steps=1", "system.checkpoint.save=false", "train"

Commands = Mapping[str, Sequence[object]]


def starts(earlier: list[str], photographs: Path) -> Commands:
    """ResNet-50's batch is small, so that the step's own arithmetic hardly counts."""
    data = "folder.yaml", f"dataset.path.train={photographs}", "system.batch_size_per_gpu=2"
    networks = {"ResNet-50": ["resnet50.yaml", *data], "1,000 layers": [*SETTINGS, *chain(1000)]}
    return {
        f"{name}, {when}": [*runner, *words, *ONE_STEP]
        for name, words in networks.items()
        for when, runner in (("now", NOW), ("earlier", earlier))
    }


def recipes(earlier: list[str], cifar: Path, torch: str | None, seed: int) -> Commands:
    paths = f"dataset.path={{train: {cifar / 'train'}, validate: {cifar / 'val'}, labels: null}}"
    words = paths, "system.precision=bfloat16", f"system.seed={seed}", "train", "eval"
    commands = {
        "cifar_fast.yaml": [*NOW, "cifar10.yaml", "cifar_fast.yaml", *words],
        "earlier": [*earlier, "resnet20.yaml", "cifar10.yaml", "system.max_epochs=8", *words],
    }
    return commands | (
        {"PyTorch": [torch, CONTENDERS / "cifar_torch.py", cifar, seed]} if torch else {}
    )


def race(commands_for: Callable[[int], Commands], rounds: int, run: Callable[..., Finish]) -> None:
    seconds, scores = defaultdict(list), defaultdict(list)
    for turn in range(rounds):
        for who, command in in_turns(commands_for(turn), turn):
            with tempfile.TemporaryDirectory() as folder:
                finish = run(command, folder)
            seconds[who].append(finish.seconds)
            scores[who] += [top1(finish.output)] if "top1" in finish.output else []
            print(who, f"{finish.seconds:.1f} s", *scores[who][-1:], file=sys.stderr)
    for who, times in seconds.items():
        score = f", top-1 {spread(scores[who], '.2f')}" if scores[who] else ""
        print(f"{who}: {spread(times, '.1f')} s{score}")


def main() -> None:
    arguments = docopt(__doc__)
    earlier, rounds = runner_in(arguments["<checkout>"]), int(arguments["--rounds"])
    data = Path(arguments["<photographs>"] or arguments["<cifar>"]).absolute()
    if arguments["start"]:
        race(lambda turn: starts(earlier, data), rounds, partial(timed_until, "step 1, loss"))
    else:
        race(lambda turn: recipes(earlier, data, arguments["--torch"], turn), rounds, timed)


if __name__ == "__main__":
    main()
