# ResNet-50 with timm's ImageNet weights, which `convert` fetches from the Hugging Face hub:
#     runner timm_resnet50.yaml imagenet.yaml convert eval
_import: [resnet50.yaml, parts/timm_resnet.yaml]

model.name: timm_resnet50
convert.from: hf:timm/resnet50.a1_in1k
