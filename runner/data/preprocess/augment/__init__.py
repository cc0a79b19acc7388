"""Augmentation by changes of colour and by warps, and the policies that choose among them."""
