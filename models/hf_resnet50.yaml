# ResNet-50 with Microsoft's ImageNet weights, which `convert` fetches from the Hugging Face hub:
#     runner hf_resnet50.yaml imagenet.yaml convert eval
_import: [resnet50.yaml, parts/hf_crop.yaml]
model.name: hf_resnet50

convert:
    from: hf:microsoft/resnet-50
    # resnet.encoder.stages.1.layers.0.layer.0.normalization.weight becomes
    # <model>/stage2/block0/conv1/BatchNorm/gamma.
    rename:
        'num_batches_tracked$': null
        '^(resnet\.)?(encoder\.)?': ''
        '^embedder\.embedder': conv1
        '^stages\.0': stage1
        '^stages\.1': stage2
        '^stages\.2': stage3
        '^stages\.3': stage4
        'layers\.': block
        'layer\.0': conv1
        'layer\.1': conv2
        'layer\.2': conv3
        'shortcut': project
        '^classifier\.1': logits
        'convolution\.': ''
        'normalization\.weight': BatchNorm.gamma
        'normalization\.bias': BatchNorm.beta
        'normalization\.running_mean': BatchNorm.moving_mean
        'normalization\.running_var': BatchNorm.moving_variance
        'weight$': weights
        'bias$': biases
        '\.': /
        '^': $(model.name)/
    permute:
        4: [{type: transpose, axes: [2, 3, 1, 0]}]
        2: [{type: transpose}]
