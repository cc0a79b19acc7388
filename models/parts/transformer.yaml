# The body of a vision transformer with a class token (Dosovitskiy et al. 2021), and the rules for
# the weights of Hugging Face's `transformers`. vit_base.yaml and dinov2_small.yaml import it, and
# set model._width, _heads, _depth, _patch, _grid and _epsilon.
dataset.task:
    background_class.use: false
    preprocess:
        shape: {height: 224, width: 224, channels: 3}
        train: [{type: distort_bbox, area: [0.35, 1]}, random_flip]
        test: $(dataset.task.preprocess.validate)
        final_gpu: normalize_channels

train._finetune_rate: 0.0001  # For finetune.yaml, whose own rate would undo the pretraining.

model.layers:
    _initializer: &initializer {type: truncated_normal, stddev: 0.02}
    _linear: &linear
        type: fully_connected
        num_outputs: $(model._width)
        activation_fn: null
        weights_initializer: *initializer
    _norm: &norm {type: layer_normalization, epsilon: $(model._epsilon)}
    patches:
        <<: *linear
        type: convolution
        kernel_size: $(model._patch)
        stride: $(model._patch)
        padding: valid
    # The vectors are stored for a grid of this many patches, and interpolated to the input's.
    positions: {type: position_embedding, grid: $(model._grid), class_token: true}
    block:
        type: module
        repeat: $(model._depth)
        layers:
            norm1: {<<: *norm}
            attention: {type: attention, num_heads: $(model._heads), weights_initializer: *initializer}
            scale1: {type: identity}
            sum1: {type: add}
            norm2: {<<: *norm}
            expand: {<<: *linear, num_outputs: !arith 4 * $(model._width), activation_fn: gelu}
            reduce: {<<: *linear}
            scale2: {type: identity}
            sum2: {type: add}
        graph:
            - {from: input, with: [norm1, attention, scale1], to: attended}
            - {from: [input, attended], with: [sum1, norm2, expand, reduce, scale2], to: mixed}
            - {from: [sum1, mixed], with: sum2, to: output}
    norm: {<<: *norm}
    first: {type: slice, axis: 1, stop: 1}
    class_token: {type: flatten}
    logits: {<<: *linear, num_outputs: $(dataset.task.num_classes)}

convert:
    # vit.encoder.layer.3.intermediate.dense.bias becomes <model>/block3/expand/biases.
    rename:
        '^(vit|dinov2)\.': ''
        '^pooler\.|mask_token$': null
        '^embeddings\.patch_embeddings\.projection': patches
        '^embeddings\.position_embeddings': positions.weight
        '^embeddings\.cls_token': positions.class_token
        '^encoder\.layer\.': block
        'attention\.attention': attention
        'attention\.output\.dense': attention.output
        'intermediate\.dense|mlp\.fc1': expand
        'output\.dense|mlp\.fc2': reduce
        'layernorm_before': norm1
        'layernorm_after': norm2
        '^layernorm': norm
        'layer_scale(\d)\.lambda1': 'scale\1.gamma'
        '(norm\d?)\.weight': '\1.gamma'
        '(norm\d?)\.bias': '\1.beta'
        '^classifier': logits
        'weight$': weights
        'bias$': biases
        '\.': /
        '^': $(model.name)/
    permute:
        4: [{type: transpose, axes: [2, 3, 1, 0]}]
        3: [{type: squeeze, axis: 0}]
        2: [{type: transpose}]
    join: {qkv: [query, key, value]}
