# MNIST (LeCun, Cortes and Burges): 70,000 handwritten digits of 28 x 28 pixels.
dataset:
    name: mnist
    path:
        # Each file's labels lie beside it.
        train: mnist/train-images-idx3-ubyte.gz
        validate: mnist/t10k-images-idx3-ubyte.gz
        labels: null
    advice: >-
        Put the action `download` before this one, or put the four files of
        https://ossci-datasets.s3.amazonaws.com/mnist/ in datasets/mnist/.
    download:
        - url: https://ossci-datasets.s3.amazonaws.com/mnist/train-images-idx3-ubyte.gz
          checksum: md5:f68b3c2dcbeaaa9fbdd348bbdeb94873
          to: mnist/train-images-idx3-ubyte.gz
        - url: https://ossci-datasets.s3.amazonaws.com/mnist/train-labels-idx1-ubyte.gz
          checksum: md5:d53e105ee54ea40749a09fcbcd1e9432
          to: mnist/train-labels-idx1-ubyte.gz
        - url: https://ossci-datasets.s3.amazonaws.com/mnist/t10k-images-idx3-ubyte.gz
          checksum: md5:9fb629c4189551a2d022fa330f9573f3
          to: mnist/t10k-images-idx3-ubyte.gz
        - url: https://ossci-datasets.s3.amazonaws.com/mnist/t10k-labels-idx1-ubyte.gz
          checksum: md5:ec29112dd5afa0611ce80d1b7f02629c
          to: mnist/t10k-labels-idx1-ubyte.gz
    task:
        type: classify
        num_classes: 10
        moment: {mean: 0.131, std: 0.308}
        default_preprocess:
            shape: {height: 28, width: 28, channels: 1}
            final_gpu: normalize_channels

system: {batch_size_per_gpu: 128, max_epochs: 12}
