# A detector on timm's pretrained ResNet-18, for some hundreds of your own photographs:
#     runner detector.yaml boxes.yaml dataset.path.train=photos convert train eval test
# For another backbone, copy this file and change the first import, as to timm_resnet50.yaml.
_import: [timm_resnet18.yaml, parts/detector_head.yaml]
