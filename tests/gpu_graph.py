"""Builds the graph that a GPU would train on, without a GPU, and tells what would leave it.

The kernels and their host-memory arguments are those that TensorFlow's CUDA build registers, and
Grappler is the real one. Only the placer is imitated, since it needs a real device.
"""

import functools
import re
from unittest import mock

from runner import Config, Train
from runner.lazy import tf, v1
from runner.tflex.devices import Towers

CPU, GPU = (f"/job:localhost/replica:0/task:0/device:{kind}:0" for kind in ("CPU", "GPU"))
_IN_LOOP = re.compile(r"(^|/)while/body/")


class _Built(BaseException):
    """Carries the graph out of a session that is about to open."""


def training_graph(*words):
    """Returns the graph that `train` builds for one GPU, on this command line."""

    def stop(target="", graph=None, config=None):
        raise _Built(graph)

    with (
        mock.patch("runner.tflex.layout.configured", return_value=Towers(1, "GPU", (0,))),
        mock.patch.object(v1, "Session", stop),
    ):
        try:
            Train(Config(*words))
        except _Built as built:
            return built.args[0]
    raise AssertionError("training opened no Session")


def placed(graph, *, optimizes=False):
    """Returns the nodes by name, with the loop of steps lowered, and each on its device.

    If it `optimizes`, they are as Grappler leaves them for a GPU.
    """
    fetches = [op.name for op in graph.get_operations() if op.type == "TensorListStack"]
    graph_def = _grappler(graph.as_graph_def(), fetches, ["function"])
    for node in graph_def.node:
        node.device = GPU if "CPU" not in node.device and gpu_kernel(node) else CPU
    if optimizes:
        graph_def = _grappler(graph_def, fetches, [])
    return {node.name: node for node in graph_def.node}


def departures(nodes):
    """Returns what leaves the GPU in every step, as lines of text.

    Those are the ops that have no GPU kernel, and the tensors that are copied in either direction.
    """
    step = [node for node in nodes.values() if _IN_LOOP.search(node.name)]
    assert step, "the loop of steps was not found"
    found = {f"{node.op} has no GPU kernel" for node in step if not gpu_kernel(node)}
    for node in step:
        for tensor, (dtype, to_host) in zip(node.input, _slots(node, "input_arg"), strict=False):
            name, _, index = tensor.partition(":")
            source = nodes[name]
            from_host = _slots(source, "output_arg")[int(index or 0)][1]
            # A handle is not copied, and Grappler folds what is computed from constants.
            if from_host != to_host and dtype != tf.resource and source.op != "Const":
                side = "host" if to_host else "GPU"
                found.add(f"{dtype.name} to the {side}: {source.op} -> {node.op}")
    return found


def gpu_kernel(node):
    """Returns the kernel that would run `node` on a GPU, or None."""
    for kernel, constraints in _kernels(node.op):
        if all(
            types.issuperset(node.attr[name].list.type or [node.attr[name].type])
            for name, types in constraints
        ):
            return kernel
    return None


@functools.cache
def _kernels(op):
    from tensorflow.python.framework import kernels

    found = kernels.get_registered_kernels_for_op(op).kernel
    return [
        (kernel, [(each.name, set(each.allowed_values.list.type)) for each in kernel.constraint])
        for kind in ("GPU", "DEFAULT")
        for kernel in found
        if kernel.device_type == kind and not kernel.label
    ]


def _slots(node, side):
    """Returns the dtype of each of the `input_arg` or `output_arg`, and if it is in host memory."""
    from tensorflow.python.framework import op_def_registry

    kernel, slots = gpu_kernel(node) if node.device != CPU else None, []
    for arg in getattr(op_def_registry.get(node.op), side):
        dtypes = [arg.type or (arg.type_attr and node.attr[arg.type_attr].type)]
        if arg.type_list_attr:
            dtypes = node.attr[arg.type_list_attr].list.type
        elif arg.number_attr:
            dtypes *= node.attr[arg.number_attr].i
        is_on_host = kernel is None or arg.name in kernel.host_memory_arg
        slots += [(tf.as_dtype(each), is_on_host) for each in dtypes]
    return slots


def _grappler(graph_def, fetches, optimizers):
    """Runs Grappler's `optimizers`, or all of its usual ones, for a GPU that exists in name."""
    from tensorflow.core.protobuf.device_properties_pb2 import NamedDevice
    from tensorflow.python.grappler import cluster, tf_optimizer

    devices = [
        NamedDevice(name=CPU, properties={"type": "CPU"}),
        NamedDevice(name=GPU, properties={"type": "GPU", "environment": {"architecture": "8.0"}}),
    ]
    config, meta = v1.ConfigProto(), v1.MetaGraphDef(graph_def=graph_def)
    options = config.graph_options.rewrite_options
    options.optimizers.extend(optimizers)
    options.min_graph_nodes = -1
    if optimizers:
        options.meta_optimizer_iterations = options.ONE
    meta.collection_def["train_op"].node_list.value.extend(fetches)
    return tf_optimizer.OptimizeGraph(config, meta, cluster=cluster.Cluster(devices=devices))
