# 1,797 handwritten digits of 8 x 8 pixels. They ship with runner, and train in seconds.
# From Alpaydin and Kaynak 1998, UCI Machine Learning Repository, under CC BY 4.0.
# Every fifth image of each class is held out for validation.
dataset:
    name: digits
    path: {train: digits.npz, validate: digits.npz, labels: null}
    task:
        type: classify
        num_classes: 10
        moment: {mean: 0.305, std: 0.376}
        # A model's own dataset.task.preprocess wins over these, whichever file comes first.
        default_preprocess:
            shape: {height: 8, width: 8, channels: 1}
            final_gpu: normalize_channels

system: {batch_size_per_gpu: 32, max_epochs: 10}
