"""One chain on one tensor, run eagerly."""

import numpy as np

from runner import Config
from runner.config.config import reader_of
from runner.lazy import tf
from runner.overriders.chains import chains_of, read_entries
from runner.overriders.site import HostValues, Site
from runner.overriders.updating import Attachment, update_all
from runner.roles import Role

SCOPE = "net/layer/x"


class Bench(HostValues):
    """Holds the state of the `overriders`, which are given in running order."""

    def __init__(self, x, *overriders, kind="variable", gamma=None):
        self.arrays, self.roles = {SCOPE: np.float32(x)}, {}
        if gamma is not None:
            self.arrays["net/layer/BatchNorm/gamma"], kind = np.float32(gamma), "activation"
            self.roles["net/layer/BatchNorm/gamma"] = Role.NORM_SCALE
        super().__init__(self.arrays.__getitem__)
        config = Config()
        config["x.x"] = {f"o{n}": {**each, "_priority": -n} for n, each in enumerate(overriders)}
        self.chain = chains_of([read_entries(reader_of(config).root.child("x"))])["x"]
        self.kind, self.draws = kind, None
        self.run()

    def run(self, upstream=1.0):
        x, self.losses, self.learnt = tf.constant(self[SCOPE]), [], {}
        with tf.GradientTape() as self.tape:
            self.tape.watch(x)
            y = self.chain(x, Site(SCOPE, "net/layer", self.kind, self, self.roles))
            probe = tf.reduce_sum(y * np.float32(upstream))
        dx, rest = self.tape.gradient(probe, [x, self.learnt], unconnected_gradients="zero")
        return {
            "output": y.numpy(),
            "gradient": dx.numpy(),
            "regularization": sum(self.losses),
            "state_gradients": {k: tf.convert_to_tensor(v).numpy() for k, v in rest.items()},
            "state": {name.removeprefix(f"{SCOPE}/"): self[name] for name in self.arrays},
        }

    def update(self, progress=1):
        attachment = Attachment(self.chain, "net/layer", "x", SCOPE, self.kind, self.roles)
        update_all([attachment], self, self.__getitem__, progress)
        return self

    def declare(self, state):
        self.arrays.setdefault(state.name, np.full(state.shape, state.value, state.dtype))
        value = super().declare(state)
        if state.trainable:
            value = self.learnt.setdefault(state.name.removeprefix(f"{SCOPE}/"), value)
            self.tape.watch(value)
        return value

    def penalize(self, loss):
        self.losses.append(float(loss))

    def uniform(self, scope, shape):
        return self.draws and np.float32(self.draws.random(np.array(shape)))
