# Has the weights of each layer share 32 values, which further training may tune.
#     runner net.yaml data.yaml quantize.yaml overriders-update eval export.format=packed export-model
compress.rules.quantize.overrider:
    weights.quantize: &shared {type: kmeans, width: 5, _priority: 10}
    depthwise_weights.quantize: *shared
