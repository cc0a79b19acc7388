"""runner, with its default settings."""

from pathlib import Path

import protocol

from runner import Config, Evaluate, Train
from runner.lazy import tf

EXPERIMENTS = {
    "lenet": ["lenet5.yaml", "fashion_mnist.yaml"],
    "cifarnet": ["cifarnet.yaml", "cifar10.yaml", "train.optimizer=momentum"],
}
DATA = {"lenet": "fashion.npz", "to90": "fashion.npz", "cifarnet": "cifar.npz"}


def config_of(work: str, precision: str, *words: str) -> Config:
    config = Config(*words, f"system.precision={precision}", "system.checkpoint.load=null")
    config["system.batch_size_per_gpu"] = protocol.BATCH[work]
    if work in DATA:
        config["dataset.path"] = {"train": DATA[work], "validate": DATA[work]}
    return config


def training(work: str, precision: str) -> float:
    config = config_of(work, precision, *EXPERIMENTS[work], "system.checkpoint.save=false")
    config["dataset.task.preprocess.train"] = []  # The peers do not augment either.
    with Train(config) as session:

        def train(steps: int) -> None:
            # One session trains twice, and has no public way to move its goal.
            trainer = session._trainer
            vars(trainer.experiment.system)["max_steps"] = trainer.progress.step + steps
            session.train()

        return protocol.training_speed(work, train)


def to90(work: str, precision: str) -> float:
    """The default trainer is the recipe. Unlike the peers, it saves after each epoch."""
    config = config_of(work, precision, *EXPERIMENTS["lenet"])
    config["system.max_epochs"] = protocol.EPOCHS_TO_90
    with Train(config) as session:
        session.train()
        state = session.state()
    with Evaluate(config, state) as evaluation:
        return evaluation.evaluate().metrics["top1"]


def resnet(work: str, precision: str) -> float:
    config = config_of(work, precision, "timm_resnet18.yaml", "imagenet.yaml")
    config["dataset.path"] = {"train": None, "validate": "photos", "labels": None}
    config["system.preprocess.cache"] = 0  # Or else the second pass would decode nothing.
    with Evaluate(config) as session:
        session.evaluate()
        return protocol.per_second(len(list(Path("photos").glob("*/*"))), session.evaluate)


def matmul(work: str, precision: str) -> float:
    matrix = tf.cast(tf.random.normal([protocol.MATRIX_SIDE] * 2), precision)
    return protocol.matmul_speed(lambda: matrix @ matrix)


protocol.answer(
    {"lenet": training, "cifarnet": training, "to90": to90, "resnet": resnet, "matmul": matmul}
)
