# Turns the classifier that is imported before it into a segmenter, as segmenter.yaml does. Its
# coarsest map is enlarged step by step, and takes in the finer ones (Lin et al. 2017).
_import: dense_prediction.yaml

dataset.task:
    type: segment
    preprocess:
        shape: {height: 256, width: 352}
        # Images are stretched, so that no pixel of the input is spent on padding.
        train:
            - {type: random_zoom, scale: [0.85, 1.5], ratio: [0.85, 1.18], stretch: true}
            - random_flip
            - {type: color_jitter, brightness: 0.3, contrast: 0.3, saturation: 0.3}
        validate: [{type: resize, antialias: true}]
        test: [{type: resize, antialias: true}]

model:
    name: segmenter
    _width: 64
    layers:
        head:
            type: transposed_convolution
            kernel_size: 4
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
    graph:
        - {from: input, with: $(_backbone.stride4), to: stride4}
        - {from: stride4, with: $(_backbone.stride8), to: stride8}
        - {from: stride8, with: $(_backbone.stride16), to: stride16}
        - {from: stride16, with: $(_backbone.stride32), to: stride32}
        - {from: stride32, with: neck32, to: neck32}
        - {from: [neck32, stride16], with: neck16, to: neck16}
        - {from: [neck16, stride8], with: neck8, to: neck8}
        - {from: [neck8, stride4], with: [neck4, head], to: output}

system: {batch_size_per_gpu: 4, max_epochs: 18}
