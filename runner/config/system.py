"""The `system` section: devices, the length of a run, checkpoints, paths and logging.

Its defaults are merged into every configuration, so any file may refer to them with `$(...)`. A
tower is one copy of the network, which works on its own share of each batch.
"""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from runner.config.cores import usable_cores
from runner.config.machines import ClusterSettings, TpuSettings
from runner.config.settings import Settings, group, setting
from runner.config.types import AnyCase, Before, Count, Index, Limits, Many, NonNegative, Positive
from runner.errors import UserError, brief

_RUN = "$(model.name)/$(dataset.name)/"
_UNUSED = "Accepted for mayo's sake; it has no effect."


def _indices(value: Any) -> Any:
    """Reads GPU indices: `auto`, a number, a list, or `0,1` as in CUDA_VISIBLE_DEVICES."""
    if isinstance(value, str):
        return "auto" if value.lower() == "auto" else value.split(",")
    return [value] if isinstance(value, int) else value


Folders = Annotated[Many[str], Limits(min_length=1)]


class Saving(Settings):
    """`system.checkpoint.save`."""

    interval: float = setting(1, "Epochs between saves. With 0 or less, epochs set off none.")
    minutes: Positive | None = setting(
        None, "Also save whenever this long has passed since a save."
    )
    keep: Count | None = setting(None, "Delete all but the last so many. By default, none goes.")
    keep_every_hours: Positive | None = setting(
        None, "Spare one checkpoint from `keep` for each such stretch of training."
    )
    countdown: float = setting(3, _UNUSED)


def _switch(value: Any) -> Any:
    """Lets a group of settings be `true`, for its defaults, or `false`, to turn it off."""
    return {} if value is True else None if value is False else value


def _workers(value: Any) -> Any:
    if isinstance(value, str | list):
        raise ValueError("it should be a mapping of 'workers' and 'index'")
    return _switch(value)


def _none_if_off(value: Any) -> Any:
    return None if value is False or value == "" else value


class Checkpointing(Settings):
    """`system.checkpoint`."""

    load: Annotated[str | None, Before(_none_if_off)] = setting(
        "latest", "What to start from: latest, an epoch, a checkpoint's name or path, or null."
    )
    save: Annotated[Saving | None, Before(_switch)] = group(
        "When to save. With false, training writes nothing."
    )
    reshape: bool = setting(False, "Fill a variable from the leading values of a larger one.")


class CheckpointPaths(Settings):
    """`system.search_path.checkpoint`."""

    load: Folders = setting([f"checkpoints/{_RUN}"], "The folders to load from, in order.")
    save: Folders = setting([f"checkpoints/{_RUN}"], "The first of these is the run folder.")


def _load_and_save(value: Any) -> Any:
    """Lets one folder, or one list of them, stand for both `load` and `save`."""
    return {"load": value, "save": value} if isinstance(value, str | list) else value


class RunPaths(Settings):
    """`system.search_path.run`."""

    inputs: Folders = setting(
        ["runs/$(model.name)/inputs"], "The images that `test` and `embed` read."
    )
    outputs: Folders = setting(["runs/$(model.name)/outputs"], "Where `test` and `embed` write.")


class SearchPath(Settings):
    """`system.search_path`."""

    dataset: Many[str] = setting(["datasets/"], "Where relative data paths are looked for.")
    checkpoint: Annotated[CheckpointPaths, Before(_load_and_save)] = group(
        "Where checkpoints are. One folder stands for both `load` and `save`."
    )
    plot: Folders = setting([f"plots/{_RUN}"], "Where pictures go.")
    profile: Folders = setting([f"profiles/{_RUN}"], _UNUSED)
    run: RunPaths = group("The folders of `test`.")

    def dataset_folder(self) -> str:
        """Returns the folder for newly prepared data: the first of `dataset`."""
        if not self.dataset:
            raise UserError(
                "system.search_path.dataset is empty. Name the folder for the data in it.",
                self.origin("dataset"),
            )
        return self.dataset[0]

    def plot_folder(self, dataset: str) -> Path:
        """Returns where pictures go. With no model to name, the default is `plots/<dataset>/`."""
        return Path(os.path.expanduser(self.plot[0].replace(_RUN, dataset)))


class Info(Settings):
    """`system.info`."""

    plumbing: bool = setting(False, "Write info.yaml instead of printing tables.")


class Plot(Settings):
    """`system.plot`."""

    features: bool = setting(True, "Draw the feature maps of the first validation images.")
    parameters: bool = setting(True, "Draw a histogram of each variable.")
    wiring: bool = setting(True, "Draw the layers and their connections.")
    images: Count = setting(2, "The images to draw feature maps of.", le=256)
    channels: Count = setting(64, "The most channels to draw of one layer.")
    layers: Annotated[Many[str], Limits(min_length=1)] = setting(
        ["*"], "Globs of the layers whose feature maps and variables are drawn."
    )
    gates: bool = setting(True, "Draw how often each class uses each channel of a gated layer.")


class Preprocessing(Settings):
    """`system.preprocess`."""

    num_threads: Count | None = setting(
        None, "The most threads that read and preprocess at once. By default, one a core."
    )
    cache: NonNegative = setting(150, "Image files that fit in these MiB are decoded only once.")

    @property
    def threads(self) -> int:
        """`num_threads`, or its default."""
        return self.num_threads or usable_cores()


class Logging(Settings):
    """`system.log`."""

    level: Annotated[
        Literal["debug", "info", "key", "warn", "warning", "error", "off"],
        AnyCase,
        Before(lambda value: "off" if value is False else value),  # YAML reads off as false.
    ] = setting("info", "The least that is logged. Progress shows at info and debug.")
    frame: bool = setting(False, _UNUSED)
    tensorflow: int = setting(2, _UNUSED + " Set the variable TF_CPP_MIN_LOG_LEVEL.")


class Debugger(Settings):
    """`system.pdb`."""

    use: bool = setting(False, "Open a debugger where an action fails, if there is a terminal.")
    skip: Many[str] = setting([], "Globs of the modules that it does not step into.")


class Profiling(Settings):
    """`system.profile`."""

    activations: bool = setting(False, _UNUSED)
    weights: bool = setting(False, _UNUSED)


class System(Settings):
    """The machine, the length of a run and where its files go."""

    seed: int = setting(
        0,
        "The same seed and machine give the same weights; a GPU needs `deterministic`.",
        ge=0,
        lt=2**31,
    )
    deterministic: bool = setting(
        False, "Use only GPU kernels that repeat their results, for the rest of the process."
    )
    batch_size_per_gpu: Count = setting(256, "The examples in one tower's batch.", le=2**20)
    num_gpus: Count = setting(1, "Towers. With too few devices, they share those.", le=1024)
    device: Annotated[Literal["auto", "cpu", "gpu", "tpu"], AnyCase] = setting(
        "auto", "The kind of device that towers run on."
    )
    visible_gpus: Annotated[Literal["auto"] | tuple[Index, ...], Before(_indices)] = setting(
        "auto", "GPU indices, counted within CUDA_VISIBLE_DEVICES; auto takes idle ones."
    )
    gpu_memory_bound: NonNegative = setting(500, "A GPU that uses at most these MiB is idle.")
    threads: Count | None = setting(
        None, "The CPU threads that compute. By default, one a core.", le=4096
    )
    precision: Annotated[Literal["float32", "bfloat16", "float16"], AnyCase] = setting(
        "float32", "What layers compute in. Weights stay float32."
    )
    xla: Annotated[Literal["auto"] | bool, AnyCase] = setting(
        "auto", "Compile with XLA. auto does so on a TPU, and for a few slow layers on a CPU."
    )
    log_device_placement: bool = setting(False, "Have TensorFlow print each op's device.")
    max_epochs: NonNegative | None = setting(900, "The run's total epochs. 0 or null is no limit.")
    max_steps: Index | None = setting(None, "Stop when the run has made this many steps in all.")
    timeout: Positive | None = setting(
        None, "The seconds that one Session.run may take. By default, the variable TIMEOUT_IN_MS."
    )
    num_workers: Count = setting(1, "Start a cluster of so many local processes.", le=256)
    cluster: Annotated[ClusterSettings | None, Before(_workers)] = group(
        "The processes that train together. With false, TF_CONFIG and Slurm are not heeded."
    )
    tpu: TpuSettings = group("Where the TPU is, and which cores to use.")
    checkpoint: Checkpointing = group("What to load, and when to save.")
    search_path: SearchPath = group("Where files are.")
    info: Info = group("The `info` action.")
    plot: Plot = group("The `plot` action.")
    preprocess: Preprocessing = group("The input pipeline.")
    log: Logging = group("Messages on standard error.")
    pdb: Debugger = group("The debugger.")
    profile: Profiling = group(_UNUSED)

    def check_together(self) -> None:
        if self.num_workers > 1 and (self.cluster is None or self.cluster.workers):
            raise ValueError("'num_workers' makes a cluster of its own. Leave 'cluster' unset.")

    @property
    def batch_size(self) -> int:
        """The examples in one step, over all towers."""
        return self.batch_size_per_gpu * self.num_gpus

    def run_timeout(self) -> float | None:
        """Returns `timeout`, or else what TIMEOUT_IN_MS says, in seconds."""
        text = os.environ.get("TIMEOUT_IN_MS", "").strip()
        if self.timeout is not None or not text:
            return self.timeout
        try:
            seconds = float(text) / 1000
        except ValueError:
            raise UserError(
                f"the variable TIMEOUT_IN_MS is {brief(text)}. Give it milliseconds, or unset it."
            ) from None
        return seconds if 0 < seconds < math.inf else None
