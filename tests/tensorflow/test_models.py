"""Frozen graphs give TensorFlow's outputs through tensorctl."""

import json

import numpy as np
import pytest
from harness import ROOT, run


@pytest.fixture(scope="module")
def models(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    run(python, ROOT / "tests/tensorflow/models.py", folder)
    return folder


def arrays(path):
    with np.load(path) as file:
        return list(file.values())


@pytest.mark.parametrize("name", ["mobilenet", "gru", "without_defaults"])
def test_a_frozen_graph_gives_the_same_outputs(daemon, models, tmp_path, name):
    tensors = json.loads((models / f"{name}.json").read_text())
    flags = [f"--{side[:-1]}={tensor}" for side in tensors for tensor in tensors[side]]
    imported = daemon.json("import", models / f"{name}.pb", "--as", name, *flags)
    assert imported["return_tensors"] == tensors["outputs"]
    daemon.ctl("send", models / f"{name}.inputs.npz", "--name", "inputs")
    daemon.ctl("call", name, "--arg", "inputs", "--into", "outputs")
    daemon.ctl("get", "outputs", "-o", tmp_path / "outputs.npz")

    expected = arrays(models / f"{name}.outputs.npz")
    # The inputs must matter: each of a batch has an output of its own.
    assert np.abs(expected[0][0] - expected[0][1]).max() > 0.01
    for ours, theirs in zip(arrays(tmp_path / "outputs.npz"), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5, strict=True)
