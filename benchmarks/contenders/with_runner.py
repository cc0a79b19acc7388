"""runner, with its default settings. The L2 penalties of its shipped networks stay in."""

from collections.abc import Callable

import protocol

from runner import Config, Train


def config_of(name: str, precision: str) -> Config:
    work = protocol.WORKS[name]
    config = Config(f"{name}.yaml", "cifar10.yaml", f"system.precision={precision}")
    config["system.checkpoint"] = {"load": None, "save": False}
    config["system.batch_size_per_gpu"] = work.batch
    config["train.learning_rate"] = protocol.RATE
    config["dataset.path"] = {"train": f"{name}.npz", "validate": None, "labels": None}
    config["dataset.task.moment"] = {"mean": [0.5] * work.channels, "std": [0.25] * work.channels}
    shape = {"height": work.side, "width": work.side, "channels": work.channels}
    config["dataset.task.preprocess"] = {"shape": shape, "train": []}  # No contender augments.
    return config


def trainer(name: str, precision: str) -> Callable[[int], None]:
    session = Train(config_of(name, precision))

    def train(steps: int) -> None:
        # One session trains twice, and has no public way to move its goal.
        inner = session._trainer
        vars(inner.experiment.system)["max_steps"] = inner.progress.step + steps
        session.train()

    return train


if __name__ == "__main__":
    protocol.answer(trainer)
