# Pascal VOC (Everingham et al. 2010), split as detectors usually are: train on the trainval lists
# of 2007 and 2012, and score the test list of 2007. The paths may name mayo's records instead.
dataset:
    name: voc
    path:
        train: VOCdevkit/VOC20*/ImageSets/Main/trainval.txt
        validate: VOCdevkit/VOC2007/ImageSets/Main/test.txt
        labels: voc_labels.txt
    advice: >-
        Get the archives of 2007 and 2012 from the Pascal VOC project and unpack them in datasets/,
        or set dataset.path.train and .validate.
    task:
        type: detect
        # mayo's records keep label 0 for a background.
        num_classes: 21
        background_class.has: true
        shape.channels: 3
        default_preprocess:
            shape: {height: 416, width: 416, channels: 3}
            train: [{type: distort_bbox, area: [0.4, 1]}, random_flip, distort_color]
system: {batch_size_per_gpu: 32, max_epochs: 160}
