dataset:
    name: waves
    path: {train: waves.npz, validate: waves.npz}
    task:
        type: regress
        num_outputs: 1
        # Rows of features are read as images of one pixel.
        preprocess.shape: {height: 1, width: 1, channels: 2}
model:
    name: ripple
    layers:
        flatten: {type: flatten}
        features: {type: fourier_features, count: 32, scale: 2}
        hidden: {type: fully_connected, num_outputs: 32}
        height: {type: fully_connected, num_outputs: $(dataset.task.num_outputs), activation_fn: null}
    graph: {from: input, with: [flatten, features, hidden, height], to: output}
system: {batch_size_per_gpu: 50, max_epochs: 10}
