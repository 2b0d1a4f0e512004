#!/usr/bin/env python3
"""A trainer fine-tunes a pretrained ResNet-18, and publishes its weights to actor processes.

The actors have no weights of their own: they all map the daemon's one copy. Each runs every version
on the same images, and the trainer checks that their outputs equal its own, bit for bit.

Usage: actors.py [ACTORS [STEPS]]

It needs torch, safetensors and huggingface_hub, and downloads 47 MB on its first run.
"""

import multiprocessing
import sys

import tensord
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

MODEL = "timm/resnet18.a1_in1k"
PATIENCE = 120  # Seconds.


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


def resnet18() -> nn.Module:
    """Its layers have the checkpoint's names, and no memory yet."""
    with torch.device("meta"):
        model = nn.Sequential()
        model.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        model.bn1 = nn.BatchNorm2d(64)
        model.pool = nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        for number, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)]):
            layer = nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
            model.add_module(f"layer{number + 1}", layer)
        model.average = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        model.fc = nn.Linear(512, 1000)
    return model


def act(store: tensord.Store, number: int) -> None:
    torch.set_num_threads(1)  # The order of a sum depends on the number of threads.
    model = resnet18().eval()
    images = store.fetch("images").torch()[0]
    for weights in store.watch("policy"):
        model.load_state_dict(weights.torch(), assign=True)  # Without assign, it would copy.
        with torch.no_grad():
            store.send(f"output/{weights.version}/{number}", model(images))
        if weights.metadata["steps left"] == "0":
            break


def train(store: tensord.Store, images: Tensor, actors: int, steps: int) -> None:
    torch.set_num_threads(1)
    model = resnet18()
    model.load_state_dict(load_file(hf_hub_download(MODEL, "model.safetensors")), assign=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(steps):
        loss = nn.functional.cross_entropy(model.train()(images), torch.arange(len(images)))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        metadata = {"steps left": str(steps - 1 - step)}
        version = store.send("policy", model.state_dict(), device="SHM:0", metadata=metadata)

        with torch.no_grad():
            expected = model.eval()(images)
        for number in range(actors):
            output = store.take(f"output/{version}/{number}", wait=PATIENCE).torch()[0]
            if not torch.equal(output, expected):
                sys.exit(f"step {step}: the outputs of actor {number} differ")
        print(f"step {step}: loss {loss.item():.3f}; the outputs of {actors} actors are equal")


def main(actors: int = 4, steps: int = 3) -> None:
    images = torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    with tensord.serve(no_gpu=True) as daemon, daemon.connect() as store:
        store.send("images", images)
        spawn = multiprocessing.get_context("spawn")
        processes = [spawn.Process(target=act, args=(store, n), daemon=True) for n in range(actors)]
        for process in processes:
            process.start()
        train(store, images, actors, steps)
        for process in processes:
            process.join(PATIENCE)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
