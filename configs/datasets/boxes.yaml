# Your own images, with their boxes as Pascal VOC XML or COCO JSON:
#     runner tiny_yolo.yaml boxes.yaml dataset.path.train=photos train eval
dataset:
    name: null  # So it is named after the folder.
    advice: Set dataset.path.train to a folder of images and their XML files, or to a COCO file.
    # Without dataset.path.validate or photos/val/, this share is kept for validation.
    hold_out: 0.2
    task:
        type: detect
        num_classes: null  # So the annotations are counted.
        default_preprocess:
            shape: {height: 416, width: 416, channels: 3}
            train: [{type: distort_bbox, area: [0.5, 1]}, random_flip]
system: {batch_size_per_gpu: 32, max_epochs: 20}
