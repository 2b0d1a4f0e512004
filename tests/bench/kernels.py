"""Times kernels in libtensord, on a td_pool, and in TensorFlow. They take turns in one process."""

import argparse
import contextlib
import ctypes as c
import os
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
# These are only in TensorFlow's environment, or have no types, so mypy must not look for them.
np, tf, runtime = map(import_module, ("numpy", "tensorflow", "runtime"))

TARGET = 1.2
WARM_UPS = 3
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}
Case = tuple[str, str, list[tuple[int, ...]], dict[str, Any]]
WITH_TARGET: list[Case] = [
    ("MatMul", "1024 squared", [(1024, 1024)] * 2, {}),
    ("AddV2", "16 M floats", [(1 << 24,)] * 2, {}),
]
OTHERS: list[Case] = [
    ("MatMul", "one row by 4096 squared", [(1, 4096), (4096, 4096)], {}),
    ("Conv2D", "8x56x56x64, 3x3", [(8, 56, 56, 64), (3, 3, 64, 64)], WINDOW),
    ("DepthwiseConv2dNative", "the same", [(8, 56, 56, 64), (3, 3, 64, 1)], WINDOW),
    ("MaxPool", "the same", [(8, 56, 56, 64)], WINDOW | {"ksize": [1, 3, 3, 1]}),
    ("BiasAdd", "the same", [(8, 56, 56, 64), (64,)], {}),
    ("Tanh", "1 M floats", [(1 << 20,)], {}),
    ("Softmax", "1024 by 1000", [(1024, 1000)], {}),
]


def ours(library: Any, owner: contextlib.ExitStack, case: Case, arrays: Any) -> Callable[[], Any]:
    op, _, _, attrs = case
    function = library.function(owner, op, arrays, attrs, ())
    args = runtime.c_array(c.c_void_p, [library.tensor(owner, array) for array in arrays])

    def run() -> None:
        frame = c.c_void_p()
        library.call("td_function_create_frame", function, c.byref(frame))
        library.call("td_call_frame_set_args", frame, args, c.c_size_t(len(args)))
        library.call("td_function_run", function, frame)
        library.c.td_call_frame_destroy(frame)

    return run


def theirs(case: Case, arrays: Any) -> Callable[[], Any]:
    op, _, _, attrs = case
    function = getattr(tf.raw_ops, op)
    inputs = dict(zip(function.__signature__.parameters, map(tf.constant, arrays), strict=False))
    return lambda: function(**inputs, **attrs)


def milliseconds(run: Callable[[], Any], clock: Callable[[], float]) -> float:
    time.sleep(0.02)  # The other side's threads may still be spinning.
    start = clock()
    run()
    return (clock() - start) * 1000


def summary(times: list[float]) -> str:
    return f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--all", action="store_true", help="also kernels that have no target")
    parser.add_argument("--cpu-time", action="store_true", help="on one core; for a busy machine")
    options = parser.parse_args()
    if options.cpu_time:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    clock = time.process_time if options.cpu_time else time.perf_counter
    library, rng = runtime.Library(), np.random.default_rng(0)
    cores = len(os.sched_getaffinity(0))
    print(f"Milliseconds on {cores} core(s): the median of {options.rounds}, and the range.\n")
    print(f"| Kernel | tensord | TensorFlow {tf.__version__} | Ratio | Target |")
    print("|---|---|---|---|---|")
    for case in WITH_TARGET + (OTHERS if options.all else []):
        arrays = [rng.standard_normal(shape, np.float32) for shape in case[2]]
        with contextlib.ExitStack() as owner:
            sides = ours(library, owner, case, arrays), theirs(case, arrays)
            count = WARM_UPS + options.rounds
            rounds = [[milliseconds(side, clock) for side in sides] for _ in range(count)]
        mine, other = ([times[side] for times in rounds[WARM_UPS:]] for side in (0, 1))
        ratio = statistics.median(mine) / statistics.median(other)
        target = (
            f"{TARGET}: {'met' if ratio <= TARGET else 'MISSED'}" if case in WITH_TARGET else ""
        )
        cells = f"{case[0]}, {case[1]}", summary(mine), summary(other), f"{ratio:.2f}", target
        print(f"| {' | '.join(cells)} |")
    library.close()


if __name__ == "__main__":
    main()
