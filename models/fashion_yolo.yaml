# A small detector for grey scenes of 96 x 96 pixels, which trains in minutes on a CPU.
dataset.task:
    type: detect
    preprocess.shape: {height: 96, width: 96, channels: 1}
    num_cells: !arith math.ceil($(dataset.task.preprocess.shape.height) / 16)
    anchors: [[1.2, 1.5], [2.2, 2.2]]
model:
    name: fashion_yolo
    layers:
        _conv: &conv
            type: convolution
            kernel_size: 3
            normalizer_fn: batch_norm
            normalizer_params: {decay: 0.9, scale: true}
        conv1: {<<: *conv, num_outputs: 16, stride: 2}
        conv2: {<<: *conv, num_outputs: 32, stride: 2}
        conv3: {<<: *conv, num_outputs: 32}
        conv4: {<<: *conv, num_outputs: 64, stride: 2}
        conv5: {<<: *conv, num_outputs: 64}
        conv6: {<<: *conv, num_outputs: 128, stride: 2}
        conv7: {<<: *conv, num_outputs: 128}
        boxes:
            type: convolution
            kernel_size: 1
            num_outputs: !arith len($(dataset.task.anchors)) * (5 + $(dataset.task.num_classes))
            activation_fn: null
    graph: {from: input, with: [conv1, conv2, conv3, conv4, conv5, conv6, conv7, boxes], to: output}
