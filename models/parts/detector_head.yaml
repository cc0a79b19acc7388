# Turns the classifier that is imported before it into a detector without anchors, as detector.yaml
# does. A feature pyramid (Lin et al. 2017) gives three maps, and each cell of those predicts a box.
_import: dense_prediction.yaml

dataset.task:
    type: detect
    strides: [8, 16, 32]
    nms_max_boxes: 300
    preprocess:
        shape: {height: 320, width: 320}
        train:
            - {type: random_zoom, scale: [0.75, 1.33], ratio: [0.85, 1.18]}
            - random_flip
            - {type: color_jitter, brightness: 0.3, contrast: 0.3, saturation: 0.3}
        validate: [letterbox]
        test: [letterbox]

model:
    name: detector
    _width: 96
    layers:
        _head: &head
            type: module
            layers:
                conv: $(model.layers._neck)
                boxes:
                    type: convolution
                    kernel_size: 1
                    num_outputs: !arith 4 + $(dataset.task.num_classes)
                    weights_initializer: {type: random_normal, stddev: 0.01}
                    activation_fn: null
                cells: {type: flatten_pixels}
            graph: {from: input, with: [conv, boxes, cells], to: output}
        head8: {<<: *head}
        head16: {<<: *head}
        head32: {<<: *head}
        cells: {type: concat, axis: 1}
    graph:
        - {from: input, with: $(_backbone.stride4), to: stride4}
        - {from: stride4, with: $(_backbone.stride8), to: stride8}
        - {from: stride8, with: $(_backbone.stride16), to: stride16}
        - {from: stride16, with: $(_backbone.stride32), to: stride32}
        - {from: stride32, with: neck32, to: neck32}
        - {from: [neck32, stride16], with: neck16, to: neck16}
        - {from: [neck16, stride8], with: neck8, to: neck8}
        - {from: neck8, with: head8, to: head8}
        - {from: neck16, with: head16, to: head16}
        - {from: neck32, with: head32, to: head32}
        - {from: [head8, head16, head32], with: cells, to: output}

system: {batch_size_per_gpu: 4, max_epochs: 20}
