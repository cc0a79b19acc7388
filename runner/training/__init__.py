"""The `train` section: optimizers, schedules and the aids around them."""
