# Rounds weights and activations as TFLite's int8 does, so that training can adapt to it.
# overriders-update finds the activations' ranges.
compress.rules.int8.overrider:
    weights.quantize: &int8 {type: int8, _priority: 10}
    depthwise_weights.quantize: *int8
    activation.quantize: *int8
