"""Trains a real model for a few steps, and saves its weights after each as N.safetensors.

Usage: train.py FOLDER [SERIES]...

Each series, by default all of them, gets a folder inside FOLDER, unless it is complete there.
Adam updates float32 weights, and a version is their rounding to the dtype of the series.
"""

import pydoc_data.topics
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from series import SERIES, Series
from transformers import AutoModelForCausalLM, AutoTokenizer

# Adam's first updates all have the full size, and a downloaded model's weights may lie on
# bfloat16's grid. A run in progress has neither trait, so these steps are not saved.
UNSAVED_STEPS = 12
BATCH_SIZE = 2
SEQUENCE_LENGTH = 48
TEXT = " ".join(pydoc_data.topics.topics.values())[:60000]


def draw_batch(tokens: torch.Tensor) -> torch.Tensor:
    starts = torch.randint(len(tokens) - SEQUENCE_LENGTH, (BATCH_SIZE, 1))
    return tokens[starts + torch.arange(SEQUENCE_LENGTH)]


def train(series: Series, folder: Path) -> None:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(series.model, dtype=torch.float32)
    tokens = torch.tensor(AutoTokenizer.from_pretrained(series.model).encode(TEXT))
    adam = torch.optim.AdamW(model.parameters(), series.learning_rate, weight_decay=0, fused=True)
    dtype = getattr(torch, series.dtype)
    folder.mkdir(parents=True, exist_ok=True)
    for version in range(-UNSAVED_STEPS, series.version_count):
        batch = draw_batch(tokens)
        adam.zero_grad()
        model(batch, labels=batch).loss.backward()
        adam.step()
        if version >= 0:
            weights = {name: value.detach().to(dtype) for name, value in model.named_parameters()}
            save_file(weights, folder / f"{version}.safetensors")
    (folder / "DONE").touch()


if __name__ == "__main__":
    for name in sys.argv[2:] or SERIES:
        if not Path(sys.argv[1], name, "DONE").exists():
            train(SERIES[name], Path(sys.argv[1], name))
