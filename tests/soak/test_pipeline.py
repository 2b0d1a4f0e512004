"""The soak of queues, on each kind of device."""

import os
from contextlib import closing

import pytest
from pipeline import Pipeline

SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
SEED = int(os.environ.get("SOAK_SEED", 0))
DEVICES = "CPU:0", "SHM:0", "DISK:0"
ROUND_SECONDS = 10


@pytest.mark.parametrize("device", DEVICES)
def test_soak(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Pipeline(SEED, device)) as pipeline:
        for _ in range(max(round(SECONDS / len(DEVICES) / ROUND_SECONDS), 1)):
            pipeline.run(ROUND_SECONDS)
    print(f"\n{device}: {dict(sorted(pipeline.tally.items()))}")
    assert pipeline.tally["redelivered"] > 0
