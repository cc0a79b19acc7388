# How `transformers` prepares images for ResNet and DINOv2: ImageNet's moments, and the middle 7/8.
dataset.task:
    background_class.use: false
    moment: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    preprocess:
        train: [{type: distort_bbox, area: [0.35, 1]}, random_flip]
        validate:
            - type: resize_short
              size: !arith >
                  max($(dataset.task.preprocess.shape.height),
                  $(dataset.task.preprocess.shape.width)) * 8 // 7
              method: bicubic
            - crop_or_pad  # It rounds the offset down, where center_crop rounds as torchvision does.
        test: $(dataset.task.preprocess.validate)
        final_gpu: normalize_channels
