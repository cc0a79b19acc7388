# Tiny YOLOv2 (Redmon and Farhadi 2017), with mayo's variable names: 15,861,773 parameters on VOC.
dataset.task:
    type: detect
    preprocess.shape: {height: 416, width: 416, channels: 3}
    num_cells: !arith math.ceil($(dataset.task.preprocess.shape.height) / 32)
    anchors: [[1.08, 1.19], [3.42, 4.41], [6.63, 11.38], [9.42, 5.11], [16.62, 10.52]]
model:
    name: tiny_yolo
    layers:
        _conv: &conv
            type: convolution
            kernel_size: 3
            normalizer_fn: batch_norm
            normalizer_params: {decay: 0.9, scale: true, epsilon: 1.0e-5}
            activation_fn: leaky_relu
            activation_params: {alpha: 0.1}
        _pool: &pool {type: max_pool, kernel_size: 2, padding: same}
        conv1: {<<: *conv, num_outputs: 16}
        pool1: {<<: *pool}
        conv2: {<<: *conv, num_outputs: 32}
        pool2: {<<: *pool}
        conv3: {<<: *conv, num_outputs: 64}
        pool3: {<<: *pool}
        conv4: {<<: *conv, num_outputs: 128}
        pool4: {<<: *pool}
        conv5: {<<: *conv, num_outputs: 256}
        pool5: {<<: *pool}
        conv6: {<<: *conv, num_outputs: 512}
        pool6: {<<: *pool, stride: 1}
        conv7: {<<: *conv, num_outputs: 1024}
        conv8: {<<: *conv, num_outputs: 1024}
        conv9:
            type: convolution
            kernel_size: 1
            num_outputs: !arith len($(dataset.task.anchors)) * (5 + $(dataset.task.num_classes))
            activation_fn: null
    graph:
        from: input
        with: [conv1, pool1, conv2, pool2, conv3, pool3, conv4, pool4, conv5, pool5, conv6, pool6,
               conv7, conv8, conv9]
        to: output
