#!/usr/bin/env python3
"""A small language model trains under FSDP2, is killed, and resumes. An actor follows its weights.

The trainer publishes its weights at every step, and saves its whole state at every fourth. One rank
is killed after step 7, and the job is started again. It must repeat steps 5 to 7 with the same
losses, bit for bit. The actor reads from a follower of the trainer's daemon, as it would on another
host, and must compute the trainer's outputs from each version that it gets.

Usage: fsdp.py                     start the two daemons, the actor and torchrun, and compare
       torchrun ... fsdp.py train  the trainer alone, with the daemon at $TENSORD_ADDR
       fsdp.py act                 the actor alone

It needs only torch. Its text is its own source.
"""

import argparse
import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import tensord
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

STEPS, CHECKPOINT_EVERY, KILLED_AFTER = 10, 4, 7
WIDTH, CONTEXT, BATCH = 64, 32, 8
PATIENCE = 120  # Seconds.
TEXT = torch.tensor(list(Path(__file__).read_bytes()))


class LanguageModel(nn.Module):  # type: ignore[misc]
    """It predicts the next byte. Its head is tied to its embedding."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, 256, bias=False)
        self.embedding.weight = self.head.weight

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) + self.positions
        for block in self.blocks:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(CONTEXT))
        return self.head(x)


def outputs_of(model: Any) -> str:
    """Gives a hash of the logits for the start of the text."""
    with torch.no_grad():
        logits = model.eval()(TEXT[None, :CONTEXT])
    return hashlib.sha256(logits.numpy().tobytes()).hexdigest()[:16]


def take_step(model: Any, optimizer: Any) -> float:
    starts = torch.randint(len(TEXT) - CONTEXT, (BATCH, 1))
    windows = TEXT[starts + torch.arange(CONTEXT + 1)]
    loss = nn.functional.cross_entropy(model.train()(windows[:, :-1]).mT, windows[:, 1:])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(total := loss.detach())
    return float(total / dist.get_world_size())


def state_of(model: Any, optimizer: Any, step: int) -> dict[str, Any]:
    weights, moments = get_state_dict(model, optimizer)
    # PyTorch takes what has the same name on all ranks for a replica, and saves only one.
    generators = {f"rank{dist.get_rank()}": torch.get_rng_state()}
    return {"model": weights, "optimizer": moments, "generators": generators, "step": step}


def resume(store: tensord.Store, model: Any, optimizer: Any) -> int:
    state = state_of(model, optimizer, 0)
    if "checkpoint" in store:
        dcp.load(state, storage_reader=tensord.torch.Reader(store, "checkpoint"))
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        torch.set_rng_state(*state["generators"].values())
    return int(state["step"])


def train(store: tensord.Store, killed_after: int | None) -> None:
    dist.init_process_group("gloo")
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    torch.manual_seed(0)
    model = LanguageModel()
    for module in *model.blocks, model:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    torch.manual_seed(1 + dist.get_rank())  # Each rank has batches and dropout of its own.

    for step in range(resume(store, model, optimizer) + 1, STEPS + 1):
        loss = take_step(model, optimizer)
        writer = tensord.torch.Writer(store, "policy", device="SHM:0", metadata={"step": str(step)})
        dcp.save(model.state_dict(), storage_writer=writer)
        if step % CHECKPOINT_EVERY == 0:
            writer = tensord.torch.Writer(store, "checkpoint", device="SHM:0")
            dcp.save(state_of(model, optimizer, step), storage_writer=writer)
        outputs = outputs_of(model)
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss}, outputs {outputs}", flush=True)
            if step == killed_after:
                os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()


def act(store: tensord.Store) -> None:
    model = LanguageModel()
    for weights in store.watch("policy", wait=PATIENCE):
        model.load_state_dict(weights.torch(), assign=True)
        print(f"step {weights.metadata['step']}: outputs {outputs_of(model)}", flush=True)
        if weights.metadata["step"] == str(STEPS):
            break


def start(address: str, *command: str) -> subprocess.Popen[str]:
    # The order of a sum depends on the number of threads.
    settings = {"TENSORD_ADDR": address, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(
        [sys.executable, *command], env=os.environ | settings, stdout=subprocess.PIPE, text=True
    )


def lines_of(process: subprocess.Popen[str], title: str) -> list[str]:
    try:
        output = process.communicate(timeout=PATIENCE)[0]
    finally:
        process.terminate()
    lines = [line for line in output.splitlines() if line.startswith("step ")]
    print(f"{title}, which ended with status {process.returncode}:", *lines, sep="\n  ", flush=True)
    return lines


def compare() -> None:
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    job = *torchrun, "--nproc-per-node=2", __file__, "train"
    with (
        tensord.serve(no_gpu=True, listen="127.0.0.1:0") as origin,
        tensord.serve(no_gpu=True, follow=origin.addresses[1], follow_prefix="policy") as follower,
        start(follower.address, __file__, "act") as actor,
    ):
        print("torchrun will report the rank that is killed.", flush=True)
        first = lines_of(start(origin.address, *job, f"--killed-after={KILLED_AFTER}"), "The job")
        second = lines_of(start(origin.address, *job), "The resumed job")
        acted = lines_of(actor, "The actor")

    saved = KILLED_AFTER - KILLED_AFTER % CHECKPOINT_EVERY
    if len(first) != KILLED_AFTER or first[saved:] != second[: KILLED_AFTER - saved]:
        sys.exit("The resumed job did not repeat the steps since its checkpoint.")
    trained = {(line.split()[1], line.split()[-1]) for line in first + second}
    if actor.returncode or not {(line.split()[1], line.split()[-1]) for line in acted} <= trained:
        sys.exit("The actor's outputs are not the trainer's.")
    print(
        f"Steps {saved + 1} to {KILLED_AFTER} had the same losses, and the actor the same outputs."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="See the top of this file.")
    parser.add_argument("role", nargs="?", choices=["train", "act"])
    parser.add_argument("--killed-after", type=int, metavar="STEP")
    arguments = parser.parse_args()
    # The fused path rounds differently, and FSDP's hooks keep the trainer off it.
    torch.backends.mha.set_fastpath_enabled(False)
    if arguments.role == "train":
        train(tensord.connect(), arguments.killed_after)
    elif arguments.role == "act":
        act(tensord.connect())
    else:
        compare()


if __name__ == "__main__":
    main()
