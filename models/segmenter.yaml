# A segmenter on timm's pretrained ResNet-18, for some hundreds of your own photographs:
#     runner segmenter.yaml masks.yaml dataset.path.train=streets convert train eval test
# For another backbone, copy this file and change the first import, as to timm_resnet50.yaml.
_import: [timm_resnet18.yaml, parts/segmenter_head.yaml]
