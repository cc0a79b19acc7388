# What timm's ResNets share. timm_resnet18.yaml and timm_resnet50.yaml import it.
dataset.task:
    background_class.use: false
    moment: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    preprocess:
        train: [{type: distort_bbox, area: [0.08, 1]}, random_flip]
        validate:
            # The crop keeps 95% of the short side, so that is 235 pixels for an input of 224.
            - type: resize_short
              size: !arith >
                  max($(dataset.task.preprocess.shape.height),
                  $(dataset.task.preprocess.shape.width)) * 100 // 95
              method: bicubic
            - center_crop
        test: $(dataset.task.preprocess.validate)
        final_gpu: normalize_channels

convert:
    # layer2.0.bn1.weight becomes <model>/stage2/block0/conv1/BatchNorm/gamma.
    rename:
        'num_batches_tracked$': null
        '^layer(\d)\.(\d+)': 'stage\1.block\2'
        'downsample\.0': project
        'downsample\.1': project.BatchNorm
        'bn(\d)': 'conv\1.BatchNorm'
        '^fc': logits
        'BatchNorm\.weight': BatchNorm.gamma
        'BatchNorm\.bias': BatchNorm.beta
        'running_mean$': moving_mean
        'running_var$': moving_variance
        'weight$': weights
        'bias$': biases
        '\.': /
        '^': $(model.name)/
    # PyTorch keeps [out, in, height, width] and [out, in].
    permute:
        4: [{type: transpose, axes: [2, 3, 1, 0]}]
        2: [{type: transpose}]
