# ViT-B/16 with Google's ImageNet weights, which `convert` fetches from the Hugging Face hub:
#     runner vit_base.yaml imagenet.yaml convert eval
# Another size imports this file, and sets the name, the source and the sizes that differ.
_import: parts/transformer.yaml
convert.from: hf:google/vit-base-patch16-224

dataset.task:
    moment: {mean: 0.5, std: 0.5}
    preprocess.validate: [{type: resize, antialias: true, method: bilinear}]

model:
    name: vit_base
    _width: 768
    _heads: 12
    _depth: 12
    _patch: 16
    _grid: 14
    _epsilon: 1.0e-12
    graph:
        from: input
        with: [patches, positions, block, norm, first, class_token, logits]
        to: output
