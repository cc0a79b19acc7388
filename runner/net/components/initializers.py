"""Initial values of variables. Arguments and defaults are TensorFlow 1's."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from runner.config.registry import Imported, Registry
from runner.config.settings import Component, setting
from runner.config.types import AnyCase, NonNegative, Positive
from runner.lazy import Tensor, tf, v1

FanMode = Annotated[Literal["fan_in", "fan_out", "fan_avg"], AnyCase]


class Initializer(Component):
    """Gives a variable its first value."""

    def value(self, shape: tuple[int, ...], seed: int) -> Tensor:
        """Returns a float32 tensor of `shape`. The same `seed` gives the same one."""
        raise NotImplementedError


INITIALIZERS = Registry("initializer", Initializer)


class Random(Initializer):
    """An initializer that draws its values."""

    seed: int | None = setting(None, "Replaces the seed that system.seed and the name give.")

    def value(self, shape: tuple[int, ...], seed: int) -> Tensor:
        return self.sampler(seed if self.seed is None else self.seed)(shape, dtype=tf.float32)

    def sampler(self, seed: int) -> Any:
        """Returns the TensorFlow initializer that draws the values with this `seed`."""
        raise NotImplementedError


@INITIALIZERS.register("constant")
class Constant(Initializer):
    """One value everywhere, or a list of all the values."""

    fill: Any = setting(0, "The value.", key="value")

    def value(self, shape: tuple[int, ...], seed: int) -> Tensor:
        if isinstance(self.fill, list):
            return tf.constant(self.fill, tf.float32, shape)
        return tf.fill(shape, float(self.fill))


@INITIALIZERS.register("zeros")
class Zeros(Initializer):
    """All zeros."""

    def value(self, shape: tuple[int, ...], seed: int) -> Tensor:
        return tf.zeros(shape)


@INITIALIZERS.register("ones")
class Ones(Initializer):
    """All ones."""

    def value(self, shape: tuple[int, ...], seed: int) -> Tensor:
        return tf.ones(shape)


@INITIALIZERS.register("identity")
class Identity(Initializer):
    """The identity matrix, for variables with two axes."""

    gain: float = setting(1, "The value on the diagonal.")

    def value(self, shape: tuple[int, ...], seed: int) -> Tensor:
        return v1.initializers.identity(self.gain)(shape)


@INITIALIZERS.register("random_uniform")
class RandomUniform(Random):
    """A uniform distribution."""

    minval: float = setting(0, "The lower bound.")
    maxval: float = setting(1, "The upper bound.")

    def sampler(self, seed: int) -> Any:
        return v1.random_uniform_initializer(self.minval, self.maxval, seed)


@INITIALIZERS.register("random_normal")
class RandomNormal(Random):
    """A normal distribution."""

    mean: float = setting(0, "The mean.")
    stddev: NonNegative = setting(1, "The deviation.")

    def sampler(self, seed: int) -> Any:
        return v1.random_normal_initializer(self.mean, self.stddev, seed)


@INITIALIZERS.register("truncated_normal")
class TruncatedNormal(Random):
    """A normal distribution, drawn again beyond two deviations."""

    mean: float = setting(0, "The mean.")
    stddev: NonNegative = setting(1, "The deviation before truncation.")

    def sampler(self, seed: int) -> Any:
        return v1.truncated_normal_initializer(self.mean, self.stddev, seed)


@INITIALIZERS.register("variance_scaling")
class VarianceScaling(Random):
    """A distribution of variance scale / fan."""

    scale: Positive = setting(1, "The variance times the fan.")
    mode: FanMode = setting("fan_in", "The fan: inputs, outputs or their mean.")
    distribution: Annotated[
        Literal["truncated_normal", "normal", "untruncated_normal", "uniform"], AnyCase
    ] = setting("truncated_normal", "Its form; normal is truncated too.")

    def sampler(self, seed: int) -> Any:
        return v1.variance_scaling_initializer(self.scale, self.mode, self.distribution, seed)


@INITIALIZERS.register("contrib_variance_scaling")
class ContribVarianceScaling(Random):
    """`tf.contrib`'s variance scaling: a truncated normal of deviation sqrt(1.3 factor / fan)."""

    factor: Positive = setting(2, "The variance times the fan.")
    mode: FanMode = setting("fan_in", "The fan: inputs, outputs or their mean.")
    uniform: bool = setting(False, "Draw from a uniform distribution instead.")

    def sampler(self, seed: int) -> Any:
        if self.uniform:
            return v1.variance_scaling_initializer(self.factor, self.mode, "uniform", seed)
        # TensorFlow divides the deviation by that of a truncated unit normal; contrib did not.
        scale = 1.3 * self.factor * 0.87962566103423978**2
        return v1.variance_scaling_initializer(scale, self.mode, "truncated_normal", seed)


@INITIALIZERS.register("glorot_uniform")
class GlorotUniform(Random):
    """Uniform, of variance 2 / (inputs + outputs). Glorot and Bengio 2010."""

    def sampler(self, seed: int) -> Any:
        return v1.glorot_uniform_initializer(seed)


@INITIALIZERS.register("glorot_normal")
class GlorotNormal(Random):
    """Truncated normal, of variance 2 / (inputs + outputs)."""

    def sampler(self, seed: int) -> Any:
        return v1.glorot_normal_initializer(seed)


@INITIALIZERS.register("xavier")
class Xavier(Random):
    """`tf.contrib`'s form of Glorot's initializers."""

    uniform: bool = setting(True, "False draws from a truncated normal distribution.")

    def sampler(self, seed: int) -> Any:
        return ContribVarianceScaling(factor=1, mode="fan_avg", uniform=self.uniform).sampler(seed)


@INITIALIZERS.register("he_normal")
class HeNormal(Random):
    """Truncated normal, of variance 2 / inputs. He et al. 2015."""

    def sampler(self, seed: int) -> Any:
        return v1.initializers.he_normal(seed)


@INITIALIZERS.register("he_uniform")
class HeUniform(Random):
    """Uniform, of variance 2 / inputs."""

    def sampler(self, seed: int) -> Any:
        return v1.initializers.he_uniform(seed)


@INITIALIZERS.register("lecun_normal")
class LecunNormal(Random):
    """Truncated normal, of variance 1 / inputs. LeCun et al. 1998."""

    def sampler(self, seed: int) -> Any:
        return v1.initializers.lecun_normal(seed)


@INITIALIZERS.register("lecun_uniform")
class LecunUniform(Random):
    """Uniform, of variance 1 / inputs."""

    def sampler(self, seed: int) -> Any:
        return v1.initializers.lecun_uniform(seed)


@INITIALIZERS.register("uniform_unit_scaling")
class UniformUnitScaling(Random):
    """Uniform, of variance factor ** 2 / inputs. Sussillo and Abbott 2014."""

    factor: Positive = setting(1, "Multiplies the values.")

    def sampler(self, seed: int) -> Any:
        return v1.variance_scaling_initializer(self.factor**2, "fan_in", "uniform", seed)


@INITIALIZERS.register("orthogonal")
class Orthogonal(Random):
    """A random orthogonal matrix from all other axes to the last. Saxe et al. 2014."""

    gain: float = setting(1, "Multiplies the values.")

    def sampler(self, seed: int) -> Any:
        return v1.orthogonal_initializer(self.gain, seed)


@INITIALIZERS.register("whitening")
class Whitening(Initializer):
    """For a first convolution: filters that decorrelate the patches of the training images."""

    epsilon: Positive = setting(5e-4, "Added to each component's variance, to keep noise down.")

    def value(self, shape: tuple[int, ...], seed: int) -> Tensor:
        """Returns a stand-in. `runner.experiment.whitening` replaces it, which takes the data."""
        return GlorotUniform().value(shape, seed)


@INITIALIZERS.adapter
class _Imported(Imported, Initializer):
    """An initializer that the user names by its Python import path."""

    def value(self, shape: tuple[int, ...], seed: int) -> Tensor:
        return self.function(**self.keywords)(shape, dtype=tf.float32)
