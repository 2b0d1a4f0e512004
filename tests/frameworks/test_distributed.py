"""tensord.torch.Writer and Reader, under torch.distributed.checkpoint."""

import os
import pickle
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import tensord
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from harness import ROOT, TIMEOUT, eventually, run
from ranks import run_ranks
from states import assert_same_state
from tensord.torch import Reader, Writer, load, save
from torch import nn
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils._pytree import tree_leaves, tree_map_only

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

TABLE = torch.arange(35.0).reshape(5, 7)


def mesh():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def sharded(tensor, axis=0):
    return distribute_tensor(tensor.clone(), mesh(), [Shard(axis)], src_data_rank=None)


def job(layout, seed):
    """Neither 2 nor 3 divides the sizes, and the last layer leaves a rank an empty shard."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(5, 7), nn.Linear(7, 11), nn.Linear(11, 1))
    if layout == "fsdp":
        fully_shard(model, mesh=mesh())
    if layout == "tensor parallel":
        parallelize_module(model, mesh(), {"0": ColwiseParallel(), "1": RowwiseParallel()})
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 + seed, foreach=False)
    for parameter in model.parameters():
        parameter.grad = parameter.detach().sin()
    optimizer.step()
    return model, optimizer


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def gathered(state):
    return tree_map_only(DTensor, DTensor.full_tensor, state)


def local_size(state):
    tensors = (leaf for leaf in tree_leaves(state) if isinstance(leaf, torch.Tensor))
    return sum((each.to_local() if isinstance(each, DTensor) else each).nbytes for each in tensors)


def assert_close(actual, expected):
    """The names of the parameters are the only leaves that assert_close() cannot compare."""
    torch.testing.assert_close(
        *(tree_map_only(str, str.encode, each) for each in (actual, expected)), rtol=0, atol=0
    )


def write(store, layout, device):
    state = state_of(*job(layout, seed=0))
    result = dcp.save(state, storage_writer=Writer(store, "run", device=device))
    assert result.storage_data == store.stat("run").version
    assert store.traffic().size <= local_size(state)
    dist.all_reduce(total := torch.tensor(store.traffic().size))
    assert total == store.stat("run").nbytes
    torch.save(gathered(state), f"expected{dist.get_rank()}.pt")


def read(store, layout, device):
    model, optimizer = job(layout, seed=1)
    state, before = state_of(model, optimizer), store.traffic()
    dcp.load(state, storage_reader=Reader(store, "run"))
    fetched = (store.traffic() - before).size
    assert fetched == (0 if device == "SHM:0" else local_size(state))
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    assert_close(gathered(state_of(model, optimizer)), torch.load("expected0.pt"))


@pytest.mark.parametrize(
    ("written", "wanted", "device"),
    [
        ("fsdp", "fsdp", "SHM:0"),
        ("fsdp", "tensor parallel", "CPU:0"),
        ("tensor parallel", "tensor parallel", "SHM:0"),
        ("tensor parallel", "fsdp", "CPU:0"),
    ],
)
def test_two_ranks_into_one_and_into_three(store, written, wanted, device):
    run_ranks(2, write, store, written, device)
    expected = torch.load("expected0.pt")
    assert_close(load(store, "run"), expected)
    assert torch.equal(store.fetch("run").torch()["model.1.weight"], expected["model"]["1.weight"])
    read(store, None, device)
    run_ranks(3, read, store, wanted, device)


def test_a_key_whose_type_is_lost_is_refused_by_load_and_found_by_a_reader(store):
    saved = {"state": {0: {"moment": torch.ones(2)}}, "milestones": {30: 1}}
    dcp.save(saved, storage_writer=Writer(store, "run"), no_dist=True)
    with pytest.raises(ValueError, match=r"'state\.0\.moment'.*dcp\.load"):
        load(store, "run")
    state = {"state": {0: {"moment": torch.zeros(2)}}, "milestones": {30: 0}}
    dcp.load(state, storage_reader=Reader(store, "run"), no_dist=True)
    assert_close(state["state"], saved["state"])


def own_state(rank, scale):
    values = np.full(3, rank * scale), torch.full((2,), scale), b"x" * rank * scale
    return {
        "w": sharded(TABLE * scale),
        f"rank{rank}": values,
        "step": scale,
        "list": [{"a": scale}],
    }


def exchange_values(store):
    rank = dist.get_rank()
    for device in "CPU:0", "SHM:0":
        dcp.save(own_state(rank, 7), storage_writer=Writer(store, "run", device=device))
        state = own_state(rank, 0)
        dcp.load(state, storage_reader=Reader(store, "run"))
        assert_same_state(gathered(state), gathered(own_state(rank, 7)))


def test_each_rank_can_have_plain_values_of_its_own_and_none_is_stored_as_a_pickle(
    store, monkeypatch
):
    run_ranks(2, exchange_values, store)
    for name in "load", "loads", "Unpickler":
        monkeypatch.delattr(pickle, name)
    state = load(store, "run")
    assert (state["step"], state["list"]) == (7, [{"a": 7}])
    assert (state["rank0"][2], state["rank1"][2]) == (b"", b"x" * 7)


def exchange_ties(store):
    """The planner gives the two names of a tensor that is not sharded to different ranks."""
    model = nn.Sequential(nn.Embedding(5, 7), nn.Linear(7, 5, bias=False))
    model[1].weight = model[0].weight = nn.Parameter(TABLE.clone())
    state = {"model": fully_shard(model, mesh=mesh()).state_dict(), "a": TABLE, "b": TABLE}
    state["c"] = sharded(TABLE)
    state["tied on one rank"] = sharded(-TABLE) if dist.get_rank() else state["c"]
    for device in "CPU:0", "SHM:0":
        dcp.async_save(state, storage_writer=Writer(store, "run", device=device)).result(TIMEOUT)
        loaded = tree_map_only(torch.Tensor, torch.zeros_like, state)
        dcp.load(loaded, storage_reader=Reader(store, "run"))
        assert_close(gathered(loaded), gathered(state))


def test_tied_weights_are_written_once(store):
    run_ranks(2, exchange_ties, store)
    bundle = store.fetch("run")
    assert list(bundle) == ["model.0.weight", "model.1.weight", "a", "b", "c", "tied on one rank"]
    assert bundle.info.ties == {"model.1.weight": "model.0.weight", "b": "a"}
    assert bundle.info.nbytes == 4 * TABLE.nbytes


def test_a_large_state_is_written_in_batches(store, monkeypatch):
    monkeypatch.setattr(tensord._checkpoint_writer, "_BATCH_SIZE", 2 * TABLE.nbytes)
    state = {f"table{number}": TABLE + number for number in range(5)}
    dcp.save(state, storage_writer=Writer(store, "run"))
    assert store.status().requests["send", "OK"] == 3
    assert_same_state(load(store, "run"), state)


def test_what_a_planner_makes_different_is_not_tied(store):
    class Negating(dcp.DefaultSavePlanner):
        def transform_object(self, item, tensor):
            return -tensor if item.index.fqn == "b" else tensor + 0

    dcp.save({"a": TABLE, "b": TABLE}, storage_writer=Writer(store, "run"), planner=Negating())
    assert_same_state(load(store, "run"), {"a": TABLE, "b": -TABLE})


def exchange_several_shards_of_one_tensor(store):
    def zeros(axis, count):
        return sharded_tensor.zeros(ChunkShardingSpec(axis, ["rank:0/cpu"] * count), 5, 7)

    state = {"w": zeros(0, 2), "b": TABLE}
    for shard, rows in zip(state["w"].local_shards(), TABLE.chunk(2), strict=True):
        shard.tensor.copy_(rows)
    dcp.save(state, storage_writer=Writer(store, "run"))
    dcp.load(state := {"w": zeros(1, 3)}, storage_reader=Reader(store, "run"))
    assert torch.equal(torch.cat([shard.tensor for shard in state["w"].local_shards()], 1), TABLE)


def test_a_rank_can_have_several_shards_of_one_tensor(store):
    run_ranks(1, exchange_several_shards_of_one_tensor, store)


def save_in_the_background(store, kind):
    state, group = {"w": sharded(TABLE), "step": 0}, dist.new_group()
    writer = Writer(store, "run", device="SHM:0", keep=2, metadata={"run": "r"})
    for _ in range(2):
        saving = dcp.async_save(
            state, storage_writer=writer, process_group=group, async_checkpointer_type=kind
        )
        state["w"] += 1
        state["step"] += 1
        dist.all_reduce(torch.ones(1))  # The training goes on.
        assert saving.result(TIMEOUT).storage_data == store.stat("run").version


@pytest.mark.parametrize("kind", AsyncCheckpointerType)
def test_async_save(store, kind):
    run_ranks(2, save_in_the_background, store, kind)
    kept = [load(store, "run", version=info.version) for info in store.history("run")]
    assert_same_state(kept, [{"w": TABLE + 1, "step": 1}, {"w": TABLE, "step": 0}])
    assert store.stat("run").metadata == {"run": "r"}


def save_and_lose_a_rank(store, victim, step):
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    planner = dcp.DefaultSavePlanner()
    if dist.get_rank() == victim:
        setattr(planner, step, die)
    with pytest.raises((RuntimeError, dcp.CheckpointException)):
        dcp.save(
            {"w": sharded(TABLE)}, storage_writer=Writer(store, "run", lease=1), planner=planner
        )


@pytest.mark.parametrize(
    ("victim", "step"), [(1, "finish_plan"), (0, "resolve_data"), (1, "resolve_data")]
)
def test_a_lost_rank_leaves_the_old_version(store, victim, step):
    old = save(store, "run", {"w": -TABLE}, device="SHM:0")
    statuses = [-signal.SIGKILL if rank == victim else 0 for rank in range(2)]
    run_ranks(2, save_and_lose_a_rank, store, victim, step, statuses=statuses)
    assert store.stat("run").version == old
    assert_same_state(load(store, "run"), {"w": -TABLE})


def failures_of(call, state, **options):
    with pytest.raises(dcp.CheckpointException) as caught:
        call(state, **options)
    return {rank: error for rank, (error, _) in caught.value.failures.items()}


def fail_together(store):
    def fail(state, planner=None, **options):
        writer = Writer(store, "run", lease=3600, **options)
        failures = failures_of(dcp.save, state, storage_writer=writer, planner=planner)
        return [f"{type(error).__name__}: {error}" for error in failures.values()]

    rank, state = dist.get_rank(), {"w": sharded(TABLE)}
    first, second = fail(state | {f"own{rank}": Path() if rank else 0})
    assert first.startswith("AbortedError: rank 1 failed: state['own1']: PosixPath")
    assert second.startswith("TypeError: state['own1']: PosixPath")
    first, second = fail(state, if_absent=True)
    assert first.startswith("AlreadyExistsError") and "rank 0 failed" in second
    planner = dcp.DefaultSavePlanner()
    if rank == 1:
        planner.resolve_data = lambda item: 1 / 0
    assert fail(state, planner)[-1].startswith("ZeroDivisionError")


def test_a_failure_of_one_rank_reaches_all_at_once_and_frees_the_room(store):
    old = store.send("run", {"w": -TABLE}, device="SHM:0")
    used = store.devices()[1].used
    run_ranks(2, fail_together, store)
    eventually(lambda: store.devices()[1].used == used)
    assert store.stat("run").version == old


def save_with_a_slow_opening(store):
    def open_late(*arguments, **options):
        with pytest.raises(TimeoutError):
            store.stat("nothing", wait=1.5 * options["lease"])
        return tensord.Store.open_draft(store, *arguments, **options | {"lease": TIMEOUT})

    store.open_draft = open_late
    dcp.save({"w": sharded(TABLE)}, storage_writer=Writer(store, "run", lease=2))


def test_the_ranks_wait_longer_than_the_lease_for_the_draft_to_open(store):
    run_ranks(2, save_with_a_slow_opening, store)
    assert_same_state(load(store, "run"), {"w": TABLE})


def load_during_a_replace(store, newer):
    class Late(Reader):
        """A new version comes between the first rank's look at the name and the second's."""

        def read_metadata(self):
            if dist.get_rank() == 0:
                metadata = super().read_metadata()
                save(store, "run", newer)
            dist.barrier()
            return metadata if dist.get_rank() == 0 else super().read_metadata()

    state, reader = {"w": sharded(TABLE * 0), "step": 0}, Late(store, "run")
    if "extra" in newer:
        (error,) = failures_of(dcp.load, state, storage_reader=reader).values()
        assert isinstance(error, tensord.AbortedError)
        return
    dcp.load(state, storage_reader=reader)
    assert_same_state(gathered(state), newer)
    assert reader.version == store.stat("run").version


@pytest.mark.parametrize("more", [{}, {"extra": TABLE}], ids=["alike", "other tensors"])
def test_all_ranks_load_the_same_version(store, more):
    save(store, "run", {"w": -TABLE, "step": 1}, device="SHM:0")
    run_ranks(2, load_during_a_replace, store, {"w": TABLE, "step": 2} | more)


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_a_reader_takes_any_bundle_a_kept_version_and_another_dtype(store, device):
    sent = store.send("a", {"m.w": TABLE, "note": "text"}, device=device, keep=2)
    save(store, "a", {"m": {"w": nn.Parameter(-TABLE)}, "groups": {0: [1, 2]}})
    state = {"m": {"w": torch.zeros(7, 5, dtype=torch.bfloat16).T}, "note": None}
    dcp.load(state, storage_reader=Reader(store, "other", version=sent), checkpoint_id="a")
    assert torch.equal(state["m"]["w"], TABLE.bfloat16()) and state["note"].item() == b"text"
    state = {"m": {"w": torch.zeros(5, 7)}, "groups": {"0": None}}
    dcp.load(state, storage_reader=Reader(store, "a"))
    assert_same_state(state, {"m": {"w": -TABLE}, "groups": {"0": [1, 2]}})


def test_a_save_can_wait_for_a_follower_to_load_from():
    with (
        tensord.serve(no_gpu=True, listen="127.0.0.1:0") as origin,
        tensord.serve(no_gpu=True, follow=origin.addresses[1]) as follower,
    ):
        dcp.save({"w": TABLE, "step": 1}, storage_writer=Writer(origin.connect(), "a", wait_for=1))
        state = {"w": TABLE * 0, "step": 0}
        dcp.load(state, storage_reader=Reader(follower.connect(), "a"))
    assert_same_state(state, {"w": TABLE, "step": 1})


def test_the_cause_of_a_refusal_is_told(store):
    state = {"w": TABLE}
    failure = failures_of(dcp.load, state, storage_reader=Reader(store, "absent"))[0]
    assert isinstance(failure, tensord.NotFoundError) and "absent" in str(failure)
    with pytest.raises(ValueError, match="use_collectives"):
        dcp.save(state, storage_writer=Writer(store, "a"), use_collectives=False)
    options = {"storage_writer": Writer(store, "a")}
    options["planner"] = dcp.DefaultSavePlanner(enable_plan_caching=True)
    dcp.save(state, **options)
    assert "enable_plan_caching" in str(failures_of(dcp.save, state, **options)[0])
    with pytest.raises(ValueError, match="keep"):
        Writer(store, "a", keep=0)


def test_the_example_of_a_job_that_is_killed_and_an_actor_on_a_follower():
    printed = run(
        sys.executable, "-B", ROOT / "examples/fsdp.py", timeout=3 * TIMEOUT
    ).stdout.decode()
    killed, resumed, actor = (
        dict(re.findall(r"step (\d+): (.*)", part)) for part in printed.split("which ended")[1:]
    )
    assert (list(killed), list(resumed)) == (list("1234567"), [*"56789", "10"])
    assert [killed[step] for step in "567"] == [resumed[step] for step in "567"]
    assert len(set((killed | resumed).values())) == 10 and "10" in actor
    assert all((killed | resumed)[step].endswith(outputs) for step, outputs in actor.items())
