"""Running a function on the ranks of a gloo group, on loopback."""

import multiprocessing
import os
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import TIMEOUT

# The server imports PyTorch once, so that a rank starts in milliseconds.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["torch._dynamo", "torch.distributed.checkpoint.state_dict", "torch.distributed.fsdp"]
)


def as_rank(rank, size, folder, function, arguments):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    torch.set_num_threads(1)
    timeout = timedelta(seconds=TIMEOUT)
    dist.init_process_group("gloo", f"file://{folder}/ranks", timeout, size, rank)
    function(*arguments)
    if dist.is_initialized():
        dist.destroy_process_group()


def run_ranks(size, function, *arguments, statuses=None):
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            CONTEXT.Process(target=as_rank, args=(rank, size, folder, function, arguments))
            for rank in range(size)
        ]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(TIMEOUT)
        finally:
            for process in processes:
                process.kill()
    assert [process.exitcode for process in processes] == (statuses or [0] * size)
