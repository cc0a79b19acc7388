# fashion_small with gates, which switch off channels for each image (Gao et al. 2019).
_import: fashion_small.yaml

model:
    name: fashion_gated
    layers:
        conv0: &gated
            type: gated_convolution
            gate_params: {policy: parametric, density: 0.66, pool: l1, add_beta_first: true}
        conv1: *gated
        conv2: *gated
        conv3: *gated
