system:
    seed: 0
    batch_size_per_gpu: 8
    num_gpus: 1
    device: auto
    visible_gpus: auto
    gpu_memory_bound: 500
    threads: null
    precision: float32
    xla: auto
    log_device_placement: false
    max_epochs: 2
    max_steps: null
    timeout: null
    num_workers: 1
    cluster:
        workers: []
        index: null
        port: 29500
    tpu:
        name: []
        host: null
        replicas: null
        cores: []
        cores_per_replica: 1
        topology: null
        missing_chips: []
    checkpoint:
        load: latest
        save:
            interval: 0
            minutes: null
            keep: null
            keep_every_hours: null
            countdown: 3
        reshape: false
    search_path:
        dataset:
        - datasets/
        checkpoint:
            load:
            - checkpoints/$(model.name)/$(dataset.name)/
            save:
            - checkpoints/$(model.name)/$(dataset.name)/
        plot:
        - plots/$(model.name)/$(dataset.name)/
        profile:
        - profiles/$(model.name)/$(dataset.name)/
        run:
            inputs:
            - runs/$(model.name)/inputs
            outputs:
            - runs/$(model.name)/outputs
    info:
        plumbing: false
    plot:
        features: true
        parameters: true
        wiring: true
        images: 2
        channels: 64
        layers:
        - '*'
        gates: true
    preprocess:
        num_threads: 8
        cache: 150
    log:
        level: info
        frame: false
        tensorflow: 2
    pdb:
        use: false
        skip: []
    profile:
        activations: false
        weights: false
dataset:
    name: blobs
    path:
        train: blobs.npz
        validate: blobs.npz
    task:
        num_classes: 3
        preprocess:
            shape:
                height: 6
                width: 6
                channels: 1
model:
    name: tiny
    layers:
        conv:
            type: convolution
            kernel_size: 3
            num_outputs: 4
        pool:
            type: max_pool
            kernel_size: 2
        flat:
            type: flatten
        drop:
            type: dropout
            keep_prob: 1
        logits:
            type: fully_connected
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
    graph:
        from: input
        with:
        - conv
        - pool
        - flat
        - drop
        - logits
        to: output
train:
    optimizer: momentum
    learning_rate: 0.05
    mixup: 1
    ema: true
    early_stopping: 3
compress:
    rules:
        prune:
            overrider:
                weights:
                    prune:
                        type: magnitude_pruner
                        density: 0.06
                        global_threshold: true
                        _priority: 30
    update:
        interval: 0.1
        end: !arith '0.6 * $(system.max_epochs)'
