"""Real TensorFlow's side of runtime.py: answers pickled requests until its input ends."""

import inspect
import os
import pickle
import sys

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # Its own kernels, which are the same on every CPU.
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.python.eager import context, execute


def tensor(value):
    if isinstance(value, list):
        return [tensor(item) for item in value]
    return tf.constant(value, tf.as_dtype(value.dtype))


def attr(value):
    return tf.make_tensor_proto(value) if isinstance(value, np.ndarray) else value


def arrays(results):
    def array(result):
        dtype = result.dtype.as_numpy_dtype
        if result.dtype.is_quantized:
            return np.asarray(result.numpy()).view(dtype)
        return np.asarray(result.numpy(), dtype)

    return [array(result) for result in tf.nest.flatten(results) if result is not None]


def run_op(name, inputs, attrs):
    op = getattr(tf.raw_ops, name)
    # Python's names for some inputs, and for one attribute, are not the op's.
    arguments = dict(zip(inspect.signature(op).parameters, tensor(inputs), strict=False))
    for key, value in attrs.items():
        arguments["axis" if key == "squeeze_dims" else key] = attr(value)
    if any(isinstance(value, np.ndarray) for value in attrs.values()):  # Eager mode takes none.
        return arrays(tf.function(lambda: op(**arguments), autograph=False)())
    return arrays(op(**arguments))


def run_function(name, inputs, attrs, functions):
    eager = context.context()
    eager.ensure_initialized()
    definitions = [function_pb2.FunctionDef.FromString(function) for function in functions]
    signatures = {definition.signature.name: definition.signature for definition in definitions}
    flat_attrs = []
    for key, value in attrs.items():
        flat_attrs += key, tf.as_dtype(value) if isinstance(value, (type, np.dtype)) else value
    try:
        for definition in definitions:
            eager.add_function_def(definition)
        count = len(signatures[name].output_arg)
        inputs = tf.nest.flatten(tensor(inputs))
        return arrays(execute.execute(name.encode(), count, inputs, tuple(flat_attrs), eager))
    finally:
        for added in filter(eager.has_function, signatures):
            eager.remove_function(added)


def run_on_variables(device, name, values, inputs, attrs):
    """The op's first inputs are new variables. A number stands for an earlier one of them."""
    variables = []
    with tf.device(device):
        for value in values:
            is_earlier = isinstance(value, int)
            variables.append(variables[value] if is_earlier else tf.Variable(tensor(value)))
        op = getattr(tf.raw_ops, name)
        inputs = [variable.handle for variable in variables] + tensor(inputs)
        try:
            results = op(
                **dict(zip(inspect.signature(op).parameters, inputs, strict=False)), **attrs
            )
            outcome = 0, arrays(results)
        except tf.errors.OpError as error:
            outcome = error.error_code, error.message
        return outcome, arrays([variable.value() for variable in variables])


def evaluate(source, variables):
    scope = {"tf": tf, "np": np, **variables}
    exec(source, scope)
    return scope["result"]


def main():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    actions = {each.__name__: each for each in (run_op, run_function, run_on_variables, evaluate)}
    while sys.stdin.buffer.peek(1):
        action, *arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = 0, actions[action](*arguments)
        except tf.errors.OpError as error:
            reply = error.error_code, error.message
        except ValueError as error:  # Its Python checks some attributes itself.
            reply = tf.errors.INVALID_ARGUMENT, str(error)
        pickle.dump(reply, replies)
        replies.flush()


main()
