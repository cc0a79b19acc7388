# Fashion-MNIST (Xiao, Rasul and Vollgraf 2017): 70,000 pictures of clothes, laid out as MNIST is.
_import: mnist.yaml

dataset:
    name: fashion_mnist
    path:
        train: fashion-mnist/train-images-idx3-ubyte.gz
        validate: fashion-mnist/t10k-images-idx3-ubyte.gz
        labels: fashion_mnist_labels.txt
    search_path: /usr/share/datasets  # Where Debian's package puts it.
    advice: >-
        Install Debian's dataset-fashion-mnist, or put the four files of
        https://github.com/zalandoresearch/fashion-mnist in datasets/fashion-mnist/.
    task.moment: {mean: 0.286, std: 0.353}
