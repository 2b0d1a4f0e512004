"""A daemon that teams share."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensord
from harness import code_blocks, run
from users import BOB, acting_as, needs_root

TOKEN = "team-0123456789abcdef"


def test_the_guide_prints_what_it_says():
    result = run(sys.executable, "-B", "-c", *code_blocks("guides/sharing.md", "python"))
    assert ([result.stdout.decode()], result.stderr) == (
        code_blocks("guides/sharing.md", "text"),
        "",
    )


@needs_root
@pytest.mark.parametrize("device", ["SHM:0", "DISK:0"])
def test_a_reader_that_cannot_open_the_folder_maps_all_the_same(device):
    Path("tokens").touch(0o600)
    Path("tokens").write_text(f"read-only {TOKEN} name=team prefix=a/")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        address = f"unix:{folder}/socket"
        settings = {"tokens": "tokens", "state_dir": "state", "socket_mode": 666}
        with tensord.serve(no_gpu=True, listen=address, **settings) as daemon:
            with daemon.connect() as owner:
                owner.send("a/m", {"w": np.arange(1000)}, device=device)
            with acting_as(BOB), tensord.connect(address, token=TOKEN) as reader:
                bundle = reader.fetch("a/m", mode="in_place")
                assert not os.access(bundle.info.path, os.R_OK, effective_ids=True)
                assert bundle.is_in_place and (bundle["w"] == np.arange(1000)).all()
                assert (bundle.folder() / "model.safetensors").stat().st_size > 8000
                status = reader.status()
            assert bundle.info.path in Path("/proc/self/maps").read_text()
    assert (status.principal, status.quota) == ("team", None)
    assert (status.read_prefixes, status.write_prefixes) == (("a/",), ())
