#!/usr/bin/env python3
"""A trainer publishes its weights to actors on many hosts. Start it on each host with torchrun.

The first process of each host starts a daemon. Host 0's is the origin, and the others follow it.
Rank 0 trains. Every other rank is an actor, which maps the one copy on its own host.
docs/guides/many-hosts.md has the commands.
"""

import os
import socket

import tensord
import torch
import torch.distributed as dist
from torch import nn

STEPS = 3
PATIENCE = 120  # Seconds.
FIRST_PORT = 23000  # Each host takes another, so that one machine can play them all.
RANK, LOCAL_RANK, HOST = (int(os.environ[key]) for key in ("RANK", "LOCAL_RANK", "GROUP_RANK"))


def make_model() -> nn.Module:
    return nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024))


def loss_of(model: nn.Module) -> torch.Tensor:
    batch = torch.randn(16, 1024, generator=torch.Generator().manual_seed(0))
    return nn.functional.mse_loss(model(batch), batch)


def own_address() -> str:
    """Gives the address from which this host reaches host 0. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((os.environ["MASTER_ADDR"], FIRST_PORT))
        return str(probe.getsockname()[0])


def by_host(value: str | None) -> dict[int, str]:
    """Every rank calls this, and gets the value that each host's first process gave."""
    pairs: list[tuple[int, str | None]] = [(0, None)] * dist.get_world_size()
    dist.all_gather_object(pairs, (HOST, value if LOCAL_RANK == 0 else None))
    return {host: given for host, given in pairs if given}


def start_daemon(addresses: dict[int, str]) -> tensord.Daemon:
    own = f"{addresses[HOST]}:{FIRST_PORT + HOST}"
    # On loopback this user is admitted anyway, and other users should not be.
    allow = [f"{address}/32" for address in addresses.values() if not address.startswith("127.")]
    following = {"follow": f"{addresses[0]}:{FIRST_PORT}", "advertise": own} if HOST else {}
    return tensord.serve(listen=own, allow=allow, no_gpu=True, **following)


def train(store: tensord.Store, follower_count: int) -> None:
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()
        store.send(
            "policy",
            model.state_dict(),
            device="SHM:0",
            metadata={"step": str(step)},
            wait_for=follower_count,
        )
        print(f"trainer: step {step}, loss {loss_of(model):.4f}, is on {follower_count} followers")
    for follower in store.status().followers:
        print(f"trainer: {follower.name} copied it from {follower.relay or 'the origin'}")


def act(store: tensord.Store) -> None:
    with torch.device("meta"):
        model = make_model()
    for weights in store.watch("policy", wait=PATIENCE, mode="in_place"):
        model.load_state_dict(weights.torch(), assign=True)  # No copy is made.
        step = int(weights.metadata["step"])
        print(f"actor {RANK} on host {HOST}: step {step}, loss {loss_of(model):.4f}")
        if step == STEPS:
            return


def main() -> None:
    dist.init_process_group("gloo")  # Only for the addresses, and to end together.
    addresses = by_host(own_address())
    daemon = start_daemon(addresses) if LOCAL_RANK == 0 else None  # It ends with this process.
    sockets = by_host(daemon.address if daemon else None)
    with tensord.connect(sockets[HOST], timeout=PATIENCE) as store:
        if RANK == 0:
            train(store, len(addresses) - 1)
        else:
            act(store)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
