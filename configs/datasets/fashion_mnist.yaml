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
        Put the action `download` before this one, install Debian's dataset-fashion-mnist, or put
        the four files of https://github.com/zalandoresearch/fashion-mnist in datasets/fashion-mnist/.
    download:
        - url: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/train-images-idx3-ubyte.gz
          checksum: md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d
          to: fashion-mnist/train-images-idx3-ubyte.gz
        - url: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/train-labels-idx1-ubyte.gz
          checksum: md5:25c81989df183df01b3e8a0aad5dffbe
          to: fashion-mnist/train-labels-idx1-ubyte.gz
        - url: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/t10k-images-idx3-ubyte.gz
          checksum: md5:bef4ecab320f06d8554ea6380940ec79
          to: fashion-mnist/t10k-images-idx3-ubyte.gz
        - url: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/t10k-labels-idx1-ubyte.gz
          checksum: md5:bb300cfdad3c16e7a12a480ee83cd310
          to: fashion-mnist/t10k-labels-idx1-ubyte.gz
    task.moment: {mean: 0.286, std: 0.353}
