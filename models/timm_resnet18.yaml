# ResNet-18 with timm's ImageNet weights, which `convert` fetches from the Hugging Face hub:
#     runner timm_resnet18.yaml imagenet.yaml convert eval
_import: [resnet18.yaml, parts/timm_resnet.yaml]

model.name: timm_resnet18
convert.from: hf:timm/resnet18.a1_in1k
