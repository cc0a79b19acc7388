import numpy as np

from runner.lazy import tf
from runner.net import randomness


def test_the_draws_are_those_of_tf_random():
    seed = randomness.seed_at(5 << 32 | 99, 7)
    assert seed.numpy().tolist() == [5 << 32 | 99, 7]
    floats = tf.random.stateless_uniform([9], seed)
    words = tf.random.stateless_uniform([9], seed, None, None, tf.int32)
    np.testing.assert_array_equal(randomness.uniform([9], seed), floats)
    np.testing.assert_array_equal(randomness.words([9], seed), words)


def test_xla_compiles_the_draws():
    @tf.function(jit_compile=True, autograph=False)
    def draws(position):
        seed = randomness.seed_at(5 << 32, position)
        return randomness.uniform([9], seed), randomness.words([9], seed)

    for first, second in zip(draws(tf.constant(0)), draws(tf.constant(1)), strict=True):
        assert (first.numpy() != second.numpy()).all()
