"""runner, with its default settings. The L2 penalties of its shipped networks stay in."""

import atexit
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
    """`Train.train` would end by copying every variable, which is no part of a step."""
    session, stretch = Train(config_of(name, precision)), protocol.WORKS[name].steps // 4
    atexit.register(session.close)

    def train(steps: int) -> None:
        for _ in range(steps // stretch):
            session._trainer.advance(stretch)

    return train


if __name__ == "__main__":
    protocol.answer(trainer)
