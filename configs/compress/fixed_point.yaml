# Weights and biases in 8-bit fixed point, each with its own range. overriders-update finds those.
compress.rules.fixed_point.overrider:
    weights.quantize: &fixed {type: dynamic_fixed_point, width: 8, _priority: 10}
    depthwise_weights.quantize: *fixed
    biases.quantize: *fixed
