# CIFAR-10 (Krizhevsky 2009): 60,000 colour photographs of 32 x 32 pixels.
dataset:
    name: cifar10
    path:
        train: cifar-10-batches-bin/data_batch_*.bin
        validate: cifar-10-batches-bin/test_batch.bin
        labels: cifar10_labels.txt
    advice: >-
        Put the action `download` before this one, or unpack
        https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz in datasets/.
    download:
        - url: https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz
          checksum: md5:c32a1d4ab5d03f1284b67883e8d87530
          to: cifar-10-batches-bin
          unpack: true
    task:
        type: classify
        num_classes: 10
        moment: {mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
        default_preprocess:
            shape: {height: 32, width: 32, channels: 3}
            train:
                - {type: random_crop, height: 32, width: 32, padding: 4}
                - random_flip
            final_gpu: normalize_channels

system: {batch_size_per_gpu: 128, max_epochs: 100}
