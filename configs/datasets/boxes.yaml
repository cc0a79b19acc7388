# Your own images, with their boxes as Pascal VOC's, COCO's, YOLO's or labelme's files:
#     runner detector.yaml boxes.yaml dataset.path.train=photos convert train eval
dataset:
    name: null  # So it is named after the folder.
    advice: Set dataset.path.train to a folder of images with VOC, COCO, YOLO or labelme files.
    # Without dataset.path.validate or photos/val/, this share is kept for validation.
    hold_out: 0.2
    task:
        type: detect
        num_classes: null  # So the annotations are counted.
        default_preprocess:
            shape: {height: 416, width: 416, channels: 3}
            train: [{type: distort_bbox, area: [0.5, 1]}, random_flip]
system: {batch_size_per_gpu: 32, max_epochs: 20}
