"""The settings for training on several machines or on a TPU: `system.cluster` and `system.tpu`."""

from __future__ import annotations

from typing import Annotated, Any

from runner.config.settings import Settings, setting
from runner.config.types import Before, Count, Index, Limits, Many

Point = tuple[Index, Index, Index]


def _commas(value: Any) -> Any:
    return [each.strip() for each in value.split(",")] if isinstance(value, str) else value


def _mesh_shape(value: Any) -> Any:
    """Reads a topology such as `2x2x1`. If only two sizes are given, the third is 1."""
    sides = value.lower().split("x") if isinstance(value, str) else value
    return [*sides, 1] if isinstance(sides, list) and len(sides) == 2 else sides


Addresses = Annotated[Many[str], Before(_commas)]
Side = Annotated[int, Limits(gt=0, le=64)]


class ClusterSettings(Settings):
    """`system.cluster`."""

    workers: Addresses = setting((), "Each worker's host:port. By default, TF_CONFIG's or Slurm's.")
    index: Index | None = setting(None, "This process's place in `workers`. 0 is the chief.")
    port: int = setting(29500, "Under Slurm, the port of each node's first task.", gt=0, lt=2**16)


class TpuSettings(Settings):
    """`system.tpu`."""

    name: Addresses = setting(
        (), "local, or each host's grpc://host:port. By default, TPU_NAME or COLAB_TPU_ADDR."
    )
    host: str | None = setting(None, "A tunnel to reach the hosts through. By default, TPU_HOST.")
    replicas: Count | None = setting(None, "By default num_gpus if above 1, or else all that fit.")
    cores: Annotated[Many[Index], Before(_commas)] = setting(
        (), "The cores to use, counted host by host. By default, any."
    )
    cores_per_replica: Count = setting(1, "With several, each takes a band of the images' rows.")
    topology: Annotated[tuple[Side, Side, Side] | None, Before(_mesh_shape)] = setting(
        None, "The chips that `devices` plans for, such as 2x2x1."
    )
    missing_chips: tuple[Point, ...] = setting((), "The [x, y, z] of chips that this plan lacks.")
