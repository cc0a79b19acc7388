name: runner
version: 0.1.0
description: A declarative experiment runner for TensorFlow.
