#!/usr/bin/env python3
"""dcp.save and dcp.load of GPT-2's training state on two ranks: SHM beside files on the same tmpfs.

Each round runs every contender once, in a rotating order, so that all meet the same noise.
"""

import argparse
import os
import shutil
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import tensord
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

RANKS = 2
WARM_UP = 2  # The third version on SHM is the first that can reuse a file.
OURS = "tensord"


class Contender(NamedTuple):
    writer: Callable[[], Any]
    reader: Callable[[], Any]
    has_checksums: bool = False


class Sample(NamedTuple):
    clock: float
    processor: float


def shapes(width: int = 768) -> Iterator[tuple[str, tuple[int, ...]]]:
    """GPT-2's 124 million parameters. Its head is tied to `wte`, and is left out."""
    yield from {"wte.weight": (50257, width), "wpe.weight": (1024, width)}.items()
    products = {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }
    for layer in range(12):
        for name, (inputs, outputs) in products.items():
            yield f"h.{layer}.{name}.weight", (inputs * width, outputs * width)
            yield f"h.{layer}.{name}.bias", (outputs * width,)
    for norm in "ln_f", *(f"h.{layer}.ln_{n}" for layer in range(12) for n in (1, 2)):
        yield from {f"{norm}.weight": (width,), f"{norm}.bias": (width,)}.items()


def training_state(mesh: Any, fill: Callable[[Any], Any]) -> dict[str, Any]:
    """As get_state_dict() gives it for FSDP2 and AdamW."""

    def sharded(shape: tuple[int, ...]) -> Any:
        whole = torch.empty(shape, device="meta")
        local = fill(whole.chunk(RANKS)[dist.get_rank()].shape)
        return DTensor.from_local(local, mesh, [Shard(0)], shape=whole.shape, stride=whole.stride())

    moments = {
        name: {"step": torch.tensor(1.0), "exp_avg": sharded(shape), "exp_avg_sq": sharded(shape)}
        for name, shape in shapes()
    }
    groups = torch.optim.AdamW([torch.ones(1)]).state_dict()["param_groups"]
    groups[0]["params"] = list(moments)
    model = {name: sharded(shape) for name, shape in shapes()}
    return {"model": model, "optimizer": {"state": moments, "param_groups": groups}}


def contenders(store: tensord.Store, folder: Path) -> dict[str, Contender]:
    def files(name: str, has_checksums: bool = False, **options: Any) -> Contender:
        writer = partial(dcp.FileSystemWriter, folder / name, sync_files=False, **options)
        return Contender(writer, partial(dcp.FileSystemReader, folder / name), has_checksums)

    return {
        OURS: Contender(
            partial(tensord.torch.Writer, store, "run", device="SHM:0"),
            partial(tensord.torch.Reader, store, "run"),
        ),
        "files, by default": files("default", has_checksums=True),
        "files, no CRC": files("plain"),
        "files, no CRC, 2 threads": files("threads", thread_count=2),
        "files, no CRC, one for each tensor": files("each", single_file_per_rank=False),
    }


def processor_time(daemon: int) -> float:
    """Gives that of both ranks and the daemon, which other programs disturb less than the clock."""
    dist.all_reduce(ranks := torch.tensor(time.process_time(), dtype=torch.float64))
    ticks = Path(f"/proc/{daemon}/stat").read_text().rpartition(")")[2].split()[11:13]
    return float(ranks) + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def timed(action: Callable[[], object], daemon: int) -> Sample:
    used, started = processor_time(daemon), time.perf_counter()
    action()
    used = processor_time(daemon) - used  # This waits for the other rank.
    return Sample(time.perf_counter() - started, used)


def shards_of(state: dict[str, Any]) -> list[Any]:
    moments = (each for entry in state["optimizer"]["state"].values() for each in entry.values())
    tensors = *state["model"].values(), *moments
    return [tensor.to_local() for tensor in tensors if isinstance(tensor, DTensor)]


def measure(contender: Contender, saved: Any, loaded: Any, daemon: int) -> dict[str, Sample]:
    torch.serialization.set_crc32_options(contender.has_checksums)
    for shard in shards_of(saved):
        shard.view(-1)[0] += 1  # A load of any earlier save then fails the comparison.
    save = timed(lambda: dcp.save(saved, storage_writer=contender.writer()), daemon)
    load = timed(lambda: dcp.load(loaded, storage_reader=contender.reader()), daemon)
    if not all(map(torch.equal, shards_of(saved), shards_of(loaded))):
        raise AssertionError("the load gave other values")
    return {"save": save, "load": load}


def report(times: dict[str, dict[str, list[Sample]]]) -> None:
    print("| Call | Storage | Time | Over tensord's | Range | CPU time | Over tensord's |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for call, by_name in times.items():
        for name, samples in by_name.items():
            pairs = list(zip(samples, by_name[OURS], strict=True))
            ratios = [theirs.clock / ours.clock for theirs, ours in pairs]
            print(
                f"| `dcp.{call}` | {name} | {median(each.clock for each in samples):.2f} s |"
                f" {median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"
                f" {median(each.processor for each in samples):.2f} s |"
                f" {median(theirs.processor / ours.processor for theirs, ours in pairs):.2f} |"
            )


def run(rank: int, address: str, daemon: int, folder: Path, rounds: int) -> None:
    warnings.simplefilter("ignore")  # PyTorch warns of each checkpoint that it overwrites.
    torch.set_num_threads(max(len(os.sched_getaffinity(0)) // RANKS, 1))
    dist.init_process_group("gloo", f"file://{folder}/ranks", world_size=RANKS, rank=rank)
    mesh = init_device_mesh("cpu", (RANKS,))
    saved, loaded = training_state(mesh, torch.rand), training_state(mesh, torch.zeros)
    field = list(contenders(tensord.connect(address), folder).items())
    times: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for number in range(-WARM_UP, rounds):
        first = number % len(field)
        for name, contender in field[first:] + field[:first]:
            for call, sample in measure(contender, saved, loaded, daemon).items():
                if number >= 0:
                    times[call][name].append(sample)
    if rank == 0:
        report(times)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    folder = Path(tempfile.mkdtemp(dir="/dev/shm"))
    try:
        with tensord.serve(no_gpu=True, shm_limit="4G") as daemon:
            torch.multiprocessing.spawn(run, (daemon.address, daemon.pid, folder, rounds), RANKS)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
