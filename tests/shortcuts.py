"""Spares TensorFlow work that changes no result, and that a thousand tiny sessions would repeat.

These act on pytest's own process. One that a test starts has TensorFlow as users get it.
"""

import copy
from functools import partial
from unittest import mock

from runner.lazy import tf, v1


def build_ops_quickly(patch):
    """Drops what TensorFlow prepares for each op in case it fails: a stack and a message."""
    from tensorflow.python.framework import op_def_library, ops

    # Filtering also hides what a failing test needs to show.
    tf.debugging.disable_traceback_filtering()
    patch.setattr(ops, "_create_c_op", partial(ops._create_c_op, extract_traceback=False))
    check = op_def_library._SatisfiesTypeConstraint

    def check_if_unlisted(dtype, attr_def, param_name):
        if dtype not in attr_def.allowed_values.list.type:
            check(dtype, attr_def, param_name)

    patch.setattr(op_def_library, "_SatisfiesTypeConstraint", check_if_unlisted)


def start_input_on_lasting_threads(patch):
    """Saves a tenth of a tiny session's time.

    The thread that starts an input pipeline searches all kernels for oneDNN's, once for each type
    of op, and remembers what it found. But MakeIterator and Session each make threads of their own.
    """
    from tensorflow.python.ops import gen_dataset_ops

    start, make_iterator = v1.Session.__init__, v1.data.make_initializable_iterator

    def start_with_shared_threads(session, target="", graph=None, config=None):
        if config is not None and config.use_per_session_threads:
            config, count = copy.deepcopy(config), config.inter_op_parallelism_threads
            config.session_inter_op_thread_pool.add(num_threads=count, global_name=f"of {count}")
        start(session, target, graph, config)

    @tf.function(autograph=False, experimental_attributes={"_noinline": True})
    def initialize(dataset, iterator):
        gen_dataset_ops.make_iterator(dataset, iterator)

    function = initialize.get_concrete_function(
        tf.TensorSpec([], tf.variant), tf.TensorSpec([], tf.resource)
    )

    def initialize_on_the_sessions_thread(dataset, iterator):
        function.add_to_graph()
        return tf.raw_ops.StatefulPartitionedCall(
            args=[dataset, iterator], Tout=[], f=function, executor_type="SINGLE_THREADED_EXECUTOR"
        )

    def make_iterator_without_a_thread(dataset):
        with mock.patch.object(gen_dataset_ops, "make_iterator", initialize_on_the_sessions_thread):
            return make_iterator(dataset)

    patch.setattr(v1.Session, "__init__", start_with_shared_threads)
    patch.setattr(v1.data, "make_initializable_iterator", make_iterator_without_a_thread)
