"""Writes tiny random networks of `transformers` into this folder, with an input and outputs.

It needs PyTorch and transformers, which the tests do not.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hf

HERE = Path(__file__).parent
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}
SIZES |= {"image_size": 12, "num_labels": 3}
RESNET = {"embedding_size": 4, "hidden_sizes": [8] * 4, "depths": [2, 1, 1, 1], "num_labels": 3}
NETWORKS = {
    "vit_base": hf.ViTForImageClassification(hf.ViTConfig(**SIZES, intermediate_size=32)),
    "dinov2_small": hf.Dinov2ForImageClassification(hf.Dinov2Config(**SIZES)),
    "hf_resnet50": hf.ResNetForImageClassification(hf.ResNetConfig(**RESNET)),
}

torch.manual_seed(0)
arrays = {"input": torch.randn(2, 3, 20, 20)}
with torch.no_grad():
    for name, network in NETWORKS.items():
        for key, value in network.eval().state_dict().items():
            if value.is_floating_point():
                value.uniform_(*((0.5, 1.5) if "running_var" in key else (-0.7, 0.7)))
        with tempfile.TemporaryDirectory() as folder:
            network.save_pretrained(folder)
            shutil.copyfile(Path(folder, "model.safetensors"), HERE / f"{name}.safetensors")
        options = {"interpolate_pos_encoding": True} if name == "vit_base" else {}
        for height, width in ((12, 12), (8, 20)):
            images = arrays["input"][..., :height, :width]
            arrays[f"{name} {height} {width}"] = network(images, **options).logits
arrays["input"] = arrays["input"].permute(0, 2, 3, 1)
np.savez(HERE / "transformers.npz", **{key: value.numpy() for key, value in arrays.items()})
