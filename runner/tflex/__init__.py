"""Splits a batch over the devices that exist: GPUs, TPU cores or the CPU.

A tower is one copy of the computation, which runs on one device and gets a share of the batch:

    towers = tflex.Towers.find(2)
    loss = tflex.para_mean(compute_loss, images, labels, towers=towers)
    with towers.session() as session:
        ...
"""

from runner.tflex.devices import Towers, device
from runner.tflex.parallel import average_gradients, para_cat, para_list, para_mean

__all__ = ["Towers", "average_gradients", "device", "para_cat", "para_list", "para_mean"]
