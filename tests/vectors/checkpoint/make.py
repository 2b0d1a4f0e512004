"""Has TensorFlow write the checkpoint in this folder, in two parts that it then merges."""

from pathlib import Path

import numpy as np
import tensorflow as tf

HERE = Path(__file__).parent
table = np.arange(200 * 3, dtype=np.int16).reshape(200, 3)
grid = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
words = np.array([b"", b"a\0b", b"x" * 130, b"\xff"], object)
PARTS = [
    [
        ("table", "200 3 0,70:-", table[:70]),
        ("grid", "2 3 4 -:-:1,3", grid[:, :, 1:]),
        ("words", "4 2,2", words[2:]),
        ("flags", "", np.array([True, False, True])),
        ("none", "", np.zeros((0, 2), object)),
    ],
    [
        ("table", "200 3 70,130:0,3", table[70:]),
        ("grid", "2 3 4 -:-:0,1", grid[:, :, :1]),
        ("words", "4 0,2", words[:2]),
        ("step", "", np.int64(7)),
        ("title", "", "sample"),
    ],
]
prefixes = [f"{HERE}/parts/{i}" for i in range(len(PARTS))]
for prefix, part in zip(prefixes, PARTS, strict=True):
    names, slices, _ = zip(*part, strict=True)
    tensors = [tf.constant(v, tf.string if n == "none" else None) for n, _, v in part]
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors)
tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=prefixes, destination_prefix=f"{HERE}/sample")
