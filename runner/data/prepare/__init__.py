"""What is done to a dataset before training: downloading, inspecting and repacking."""
