"""Comparing nested states."""

import io
from collections.abc import Mapping

import numpy as np
import torch
from checks import assert_same


def assert_same_state(actual, expected):
    """With the same types and order, and bit for bit."""
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor) and expected.is_quantized:
        assert (actual.dtype, actual.qscheme()) == (expected.dtype, expected.qscheme())
        assert torch.equal(actual.int_repr(), expected.int_repr())
        assert torch.equal(actual.dequantize(), expected.dequantize())
    elif isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.requires_grad) == (expected.dtype, expected.requires_grad)
        assert torch.equal(actual, expected)
    elif isinstance(expected, np.ndarray | np.generic):
        assert_same(actual, expected)
    elif isinstance(expected, Mapping):
        assert_same_state(list(actual.items()), list(expected.items()))
        assert getattr(actual, "_metadata", None) == getattr(expected, "_metadata", None)
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_state(*pair)
    elif isinstance(expected, io.BytesIO):
        assert actual.getvalue() == expected.getvalue()
    else:
        assert repr(actual) == repr(expected)
