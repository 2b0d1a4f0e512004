"""The manual's TensorFlow programs."""

import os
import shutil
from pathlib import Path

import numpy as np
from harness import ROOT, SCALE, code_blocks, run

# One process for all, since TensorFlow is slow to import. Each page has its own names.
RUN_EACH = "import sys\nfor page in sys.argv[1:]: exec(page, {})"


def test_the_programs(python, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SCALE, "scale.so")
    daemon = start("--checkpoint-dir=checkpoints")
    daemon.ctl("send", ROOT / "examples/model.safetensors", "--name=layer")
    remote_device, _ = code_blocks("tensorflow.md", "python")
    others = "bridge.md", "checkpoints.md", "functions.md"
    pages = remote_device, *("".join(code_blocks(page, "python")) for page in others)
    pages = [page.replace("127.0.0.1:2222", daemon.address) for page in pages]
    said = run(python, "-c", RUN_EACH, *pages, env=os.environ | {"HOME": str(tmp_path)}).stdout

    printing = [line for page in pages for line in page.splitlines() if line.startswith("print(")]
    assert said.decode().splitlines() == [line.partition("  # ")[2] for line in printing]
    daemon.ctl("get", "doubled:b", "-o", "b.npy")
    assert np.load("b.npy").tolist() == [1, -1]
    assert Path("elsewhere/ckpt-2.index").exists()
    daemon.ctl("send", "checkpoints/run-1/ckpt-1", "--name=model")
    assert [1000, 64] in [tensor["shape"] for tensor in daemon.json("stat", "model")["tensors"]]
