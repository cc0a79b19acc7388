# ResNet-50 on ImageNet in 90 epochs, after Goyal et al. 2017 (arXiv:1706.02677):
#     runner resnet50.yaml imagenet.yaml resnet50_90_epochs.yaml system.num_gpus=2 train eval-all
# They report 76.4% top-1 at a batch of 256, and 76.3% at 8,192. runner has not reproduced that.
# Unlike here, they put 32 images on a GPU, warm up from 0.1, and start each block's last gamma at 0.
train.optimizer: null  # Mappings merge, so first drop those of any earlier trainer.
train.learning_rate: null

system.max_epochs: 90
train:
    optimizer: {type: momentum, momentum: 0.9, use_nesterov: true, weight_decay: 1.0e-4}
    learning_rate:
        type: piecewise
        boundaries: [30, 60, 80]
        values: [0.1, 0.01, 0.001, 0.0001]
        base_batch_size: 256  # The rates grow with the batch of all towers and workers together.
        warmup_epochs: 5
