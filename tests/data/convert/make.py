"""Writes the files beside it. It needs torch and safetensors; torch 2.13.0 wrote these."""

from pathlib import Path

import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent

values = torch.arange(24.0)
state = torch.nn.Linear(1, 1).state_dict()  # For the attributes that a real state has.
state.clear()
state["conv.weight"] = values.reshape(2, 3, 4)
state["transposed"] = values.reshape(4, 6).T
state["slice"] = values[5:11:2]
state["parameter"] = torch.nn.Parameter(torch.ones(2))
state["half"] = values[:3].half()
state["brain"] = (values[:3] + 0.5).bfloat16()
state["count"] = torch.tensor(7)
state["empty"] = torch.zeros(0, 2)

torch.save(state, HERE / "zip.pth")
torch.save(state, HERE / "legacy.pth", _use_new_zipfile_serialization=False)
torch.save({"epoch": 3, "state_dict": state, "optimizer": {"lr": values}}, HERE / "wrapped.pth")
torch.save(torch.nn.Linear(1, 1), HERE / "module.pth")
save_file(
    {k: v.detach().contiguous().clone() for k, v in state.items()}, HERE / "state.safetensors"
)
