# ImageNet (Russakovsky et al. 2015), in datasets/imagenet/ as you got it: see docs/data.md.
#     runner resnet50.yaml imagenet.yaml dataset.path=/data/imagenet train eval
dataset:
    name: imagenet
    path:
        # Where nothing has these names, they stand for the splits of the folder's layout.
        train: imagenet/train*
        validate: imagenet/val*
        # Your own names or order, one class a line. As a glob, it may be absent.
        labels: imagenet/[l]abels.txt
    known_classes: imagenet_synsets.txt
    advice: >-
        Get ImageNet from https://image-net.org, Kaggle or Hugging Face. Put it in datasets/imagenet
        as it comes, or name its folder in dataset.path.
    task:
        type: classify
        # Inception's records keep label 0 for a background, so every form is numbered from 1.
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
