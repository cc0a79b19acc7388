dataset:
    name: orders
    path: {train: totals.npz, validate: totals.npz}
    task:
        num_classes: 10
        preprocess.shape: {height: 8, width: 8, channels: 1}
        objective: {type: squared_error, output: total, weight: 0.5}
        metrics: {type: mae, output: total}
model:
    name: totals
    inputs: [input, price]
    outputs: [output, total]
    layers:
        conv: {type: convolution, kernel_size: 3, num_outputs: 32}
        pool: {type: max_pool, kernel_size: 2}
        flatten: {type: flatten}
        features: {type: fully_connected, num_outputs: 64}
        logits: {type: fully_connected, num_outputs: 10, activation_fn: null}
        chances: {type: softmax}
        join: {type: concat, axis: 1}
        hidden: {type: fully_connected, num_outputs: 64}
        amount: {type: fully_connected, num_outputs: 1, activation_fn: null}
    graph:
        - {from: input, with: [conv, pool, flatten, features, logits], to: output}
        - {from: output, with: chances, to: quantity}
        - {from: [quantity, price], with: [join, hidden, amount], to: total}
system:
    batch_size_per_gpu: 32
    max_epochs: 20
    search_path.run.inputs: totals.npz
train: {learning_rate: {type: cosine, learning_rate: 0.01}, eval_interval: 5}
eval: {metric: total_mae}
