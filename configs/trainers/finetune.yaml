# Fine-tunes all layers of a pretrained classifier on some hundreds or thousands of images:
#     runner timm_resnet18.yaml folder.yaml finetune.yaml dataset.path.train=photos convert train eval
train.optimizer: null  # Mappings merge, so first drop those of any earlier trainer.
train.learning_rate: null

train:
    # The peak rate for convolutional networks. Any other file wins, as those of transformers do.
    _finetune_rate: 0.005
    optimizer: {type: adamw, weight_decay: 0.05}
    learning_rate: {type: cosine, learning_rate: $(train._finetune_rate), warmup_epochs: 0.5}
    layer_decay: 0.75
    label_smoothing: 0.1

dataset.task.preprocess.train: [{type: distort_bbox, area: [0.5, 1]}, random_flip]
