# ImageNet (Russakovsky et al. 2015), as TFRecords or as a folder for each synset.
dataset:
    name: imagenet
    path:
        train: imagenet/train*
        validate: imagenet/val*
        # One class a line. Where each line starts with its synset, folders may be missing.
        labels: imagenet/labels.txt
    advice: Get ImageNet from https://image-net.org, and set dataset.path.train and .validate.
    task:
        type: classify
        # The usual records keep label 0 for a background, so folders are numbered from 1 too.
        num_classes: 1001
        background_class.has: true
        shape.channels: 3
        moment: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
        default_preprocess:
            shape: {height: 224, width: 224, channels: 3}
            train: [{type: distort_bbox, area: [0.08, 1]}, random_flip]
            validate: &centre [central_crop, {type: resize, fill: true}]
            test: *centre
            final_gpu: normalize_channels

system: {batch_size_per_gpu: 64, max_epochs: 90}
