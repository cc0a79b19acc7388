# Your own images, in a folder for each class, or with a CSV table of their labels:
#     runner resnet18.yaml folder.yaml dataset.path.train=photos train eval
dataset:
    name: null  # So it is named after the folder.
    advice: Set dataset.path.train to a folder that holds one folder of images for each class, or to a table.
    # Without dataset.path.validate or photos/val/, this share is kept for validation.
    hold_out: 0.2
    task:
        type: classify
        num_classes: null  # So the folders are counted.
        moment: {mean: 0.45, std: 0.25}
        default_preprocess:
            shape: {height: 224, width: 224, channels: 3}
            train: [{type: distort_bbox, area: [0.35, 1]}, random_flip]
            validate: &centre [central_crop, {type: resize, fill: true}]
            test: *centre
            final_gpu: normalize_channels

system: {batch_size_per_gpu: 32, max_epochs: 10}
