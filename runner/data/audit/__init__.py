"""Checks of a dataset for flaws that spoil training or its score.

Each check is written once, in `copies`, `boxes`, `classes` or `images`, and gives a `Finding`.
`full` runs them all on decoded examples, for `data-info`. `quick` runs those that need no decoding,
before training. `overview` says in a line what the data was taken to be.
"""
