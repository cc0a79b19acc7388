# CIFAR-100 (Krizhevsky 2009): 60,000 photographs like CIFAR-10's, with its 100 fine labels.
_import: cifar10.yaml

dataset:
    name: cifar100
    path:
        train: cifar-100-binary/train.bin
        validate: cifar-100-binary/test.bin
        labels: cifar100_labels.txt
    advice: >-
        Put the action `download` before this one, or unpack
        https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz in datasets/.
    download:
        - url: https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz
          checksum: md5:03b5dce01913d631647c71ecec9e9cb8
          to: cifar-100-binary
          unpack: true
    task:
        num_classes: 100
        moment: {mean: [0.5071, 0.4865, 0.4409], std: [0.2673, 0.2564, 0.2762]}
