"""The self-test behind `devices.check=true`: whether devices compute correctly, and how fast."""
