"""What the tests of the Python package share."""

import math
import re
import sys
import textwrap
import tracemalloc

import numpy as np
from harness import ROOT, run


def assert_same(actual, expected):
    """Bit for bit, so that a NaN equals itself."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def noise(dtype, *shape):
    """Any bits at all."""
    dtype = np.dtype(dtype)
    data = np.random.default_rng(0).bytes(math.prod(shape) * dtype.itemsize)
    array = np.frombuffer(data, np.uint8).copy()
    return (array & 1 if dtype.kind == "b" else array).view(dtype).reshape(shape)


def peak_allocation(action):
    """The most that Python and numpy had allocated during it."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def script(text, *arguments):
    """The command that runs it."""
    source = "import os, sys, numpy as np, tensord\n" + textwrap.dedent(text)
    return sys.executable, "-B", "-u", "-c", source, *arguments


def output_of(text, *arguments, **options):
    return run(*script(text, *arguments), **options).stdout.decode().strip()


def check_readme_example(python, **options):
    readme = (ROOT / "client/python/README.md").read_text()
    code, printed = re.findall(r"```\w+\n(.*?)```", readme, re.DOTALL)
    assert run(python, "-B", "-c", code, **options).stdout.decode() == printed
