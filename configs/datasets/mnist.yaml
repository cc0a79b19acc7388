# MNIST (LeCun, Cortes and Burges): 70,000 handwritten digits of 28 x 28 pixels.
dataset:
    name: mnist
    path:
        # Each file's labels lie beside it.
        train: mnist/train-images-idx3-ubyte.gz
        validate: mnist/t10k-images-idx3-ubyte.gz
        labels: null
    advice: Put the four files of https://ossci-datasets.s3.amazonaws.com/mnist/ in datasets/mnist/.
    task:
        type: classify
        num_classes: 10
        moment: {mean: 0.131, std: 0.308}
        default_preprocess:
            shape: {height: 28, width: 28, channels: 1}
            final_gpu: normalize_channels

system: {batch_size_per_gpu: 128, max_epochs: 12}
