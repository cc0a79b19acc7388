# Your own images, with a mask for each, or with polygons from COCO or labelme:
#     runner segmenter.yaml masks.yaml dataset.path.train=streets convert train eval
dataset:
    name: null  # So it is named after the folder.
    advice: Set dataset.path.train to a folder that holds images/ and masks/, or to a COCO file.
    # Without dataset.path.validate or streets/images/val/, this share is kept for validation.
    hold_out: 0.2
    task:
        type: segment
        num_classes: null  # So the classes are counted.
        default_preprocess:
            shape: {height: 256, width: 256, channels: 3}
            train: [{type: random_zoom, stretch: true}, random_flip]
            validate: [{type: resize, antialias: true}]
system: {batch_size_per_gpu: 8, max_epochs: 20}
