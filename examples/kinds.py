"""A plug-in with a data format, a step, an overrider, a term, a metric and an action."""

import numpy as np

from runner.plugin import (
    Action,
    Arrays,
    Format,
    Metric,
    Overrider,
    Scale,
    Step,
    Term,
    register,
    setting,
    tf,
)


@register("csv")
class Csv(Format):
    """Rows of a target and then the features."""

    targets = ("labels", "values")

    delimiter: str = setting(",", "What separates the columns.")

    def recognises(self, path, head):
        return path.suffix.lower() == ".csv"

    def open(self, request):
        tables = {path: np.loadtxt(path, delimiter=self.delimiter) for path in request.paths}
        return Arrays({path: (x[:, 1:], x[:, 0]) for path, x in tables.items()}, request)


@register("upside_down")
class UpsideDown(Step):
    """Mirrors some of the images top to bottom."""

    chance: float = setting(0.5, "The share of the images.", ge=0, le=1)

    def apply(self, images, stage):
        flips = stage.draws.uniform() < self.chance
        height, width = tf.shape(images)[1], tf.shape(images)[2]
        stage.move(images, tf.where(flips, height, 0), 0, tf.where(flips, -height, height), width)
        return tf.where(flips[:, None, None, None], images[:, ::-1], images)


@register("clip")
class Clip(Overrider):
    """Limits magnitudes to a percentile of them."""

    fits_input = True

    percentile: float = setting(99, "Where the limit lies.", gt=0, le=100)

    def apply(self, x, site):
        limit = self.state(site, "limit", value=1e9)
        return tf.clip_by_value(x, -limit, limit)

    def update(self, x, site, round):
        self.put(site, "limit", np.percentile(abs(x), self.percentile))


@register("huber")
class Huber(Term):
    """An error that is squared when small, and linear when large."""

    delta: float = setting(1, "Where the two parts meet.", gt=0)

    def losses(self, outputs, targets):
        errors = tf.abs(outputs - targets)
        small = tf.minimum(errors, self.delta)
        return tf.reduce_mean(small * (errors - small / 2), axis=1)


@register("perplexity")
class Perplexity(Metric):
    """The exponential of the mean cross-entropy."""

    scale = Scale(higher_is_better=False, percentage=False)

    def judge(self, logits, labels):
        return np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(labels)), labels]

    def score(self, verdicts):
        return np.exp(np.mean(verdicts))


@register("largest")
class Largest(Action):
    """Print the largest magnitude in each variable."""

    suffix: str = setting("weights", "The end of the variables' names.")

    def run(self, line):
        arrays = line.state().arrays()
        found = {name: abs(x).max() for name, x in arrays if name.endswith(self.suffix)}
        for name, value in found.items():
            print(name, value)
        return found
