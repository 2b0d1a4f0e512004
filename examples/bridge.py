"""A stock TensorFlow program that reads one bundle and publishes another.

    tensord &
    tensorctl send examples/model.safetensors --name layer --wait-for-daemon
    python examples/bridge.py 127.0.0.1:2222
    tensorctl stat scaled --values

It imports nothing of tensord's. docs/bridge.md explains the prefixes.
"""

import sys

import tensorflow as tf

TENSORD = "/job:worker/replica:0/task:0/device:CPU:0"


def fetch(bundle: str, dtypes: dict[str, tf.DType]) -> dict[str, tf.Tensor]:
    """Reads tensors, all from one version."""
    with tf.device(TENSORD):
        tensors = tf.raw_ops.RestoreV2(
            prefix=f"tensord://{bundle}",
            tensor_names=list(dtypes),
            shape_and_slices=[""] * len(dtypes),
            dtypes=list(dtypes.values()),
        )
    return dict(zip(dtypes, tensors, strict=True))


def publish(bundle: str, tensors: dict[str, tf.Tensor]) -> None:
    """Makes a new version. TensorFlow would not wait for that, but for the scope."""
    with tf.experimental.async_scope(), tf.device(TENSORD):
        tf.raw_ops.SaveV2(
            prefix=f"tensord://{bundle}",
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=list(tensors.values()),
        )


def main() -> None:
    tf.config.experimental_connect_to_host(sys.argv[1])
    layer = fetch("layer", {"w": tf.float32, "b": tf.float32, "tensord.version": tf.int64})
    scale = 1 / tf.norm(layer["w"])
    publish("scaled", {"w": layer["w"] * scale, "b": layer["b"] * scale})
    print(f"scaled version {int(layer['tensord.version'])} of the layer")


if __name__ == "__main__":
    main()
