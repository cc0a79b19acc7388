"""ImageNet (ILSVRC 2012) in the forms that only it has: the archives, and unsorted validation."""
