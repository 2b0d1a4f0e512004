"""What it costs to publish the next version of a model to other hosts.

Usage: publish.py FOLDER [bytes|coder|hosts|links|first|next|many|far]...

FOLDER caches the training steps. The last four parts are the rows of the table of followers.
"""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import followers
import methods
import tables
from coders import Compression, run_coder, run_zipnn
from hosts import FAST, SLOW, UNSHAPED, Link
from report import rounded
from series import SERIES
from servers import check_isolated
from tables import figure, milliseconds, time_ratios
from trials import Turn, trial
from versions import Versions, load

MIB = 1 << 20
READERS = 8
TUNED, HELD_OUT, FLOAT32 = "distilgpt2-1e-6", "smollm2-1e-6", "distilgpt2-1e-6-float32"


def folder_of(series: str) -> Path:
    folder = Path(sys.argv[1], series)
    if not (folder / "DONE").exists():
        sys.exit(f"{folder} has no training steps; `make bench-publish` makes them")
    return folder


def walk(versions: Versions, count: int, start: int = 1) -> list[int]:
    """Indexes that go up and then down again, one step at a time."""
    last = len(versions.data) - 1
    return [last - abs(last - step % (2 * last)) for step in range(start, start + count)]


def bytes_row(series: str, title: str, steps: list[int], target: int | None) -> None:
    versions = load(folder_of(series))
    ours = [methods.Watch(), methods.FetchInto(), methods.Publisher()]
    script = methods.XorScript()
    with trial(versions, [*ours, script]) as running:
        running.warm_up([0])
        turns = running.measure(steps)
    savings = {method: [versions.size / t.traffic for t in turns[method]] for method in turns}
    cells = [*(figure(savings[method], target or 0) for method in ours), figure(savings[script])]
    changed = rounded(100 * versions.changed_share(0, steps[0]))
    tables.row(SERIES[series].title, title, f"{changed}%", *cells, str(target or ""))


def lagging_row(series: str, target: int | None) -> None:
    """One reader takes every version, and another only the first and the last."""
    versions = load(folder_of(series))
    ours = [methods.WatchAlone(), methods.FetchIntoAlone()]
    cells = []
    with trial(versions, ours, reader_count=2) as running:
        _, prompt, lagging = running.hosts
        running.warm_up([0])
        for method in ours:
            for version in 1, 2, 3, 4:
                running.turn(method, version, [prompt])
            traffic = running.turn(method, 5, [lagging]).traffic
            cells.append(figure([versions.size / traffic], target or 0))
    changed = f"{rounded(100 * versions.changed_share(0, 5))}%"
    title = "a reader five versions behind"
    tables.row(SERIES[series].title, title, changed, *cells, "", "", str(target or ""))


def measure_bytes() -> None:
    tables.begin(
        "Times fewer bytes on a host's link than the model has:",
        ["Model", "Between versions"],
        ["Changed", "`watch`", "`fetch_into`", "`publisher`", "XOR script", "Target"],
    )
    for series, (one, five, large) in (TUNED, (300, 100, 38)), (HELD_OUT, (None, None, None)):
        bytes_row(series, "one step at 1e-6", [1, 2, 3, 4, 5], one)
        bytes_row(series, "five steps", [5], five)
        lagging_row(series, five)
        bytes_row(series.replace("1e-6", "2e-5"), "one step at 2e-5", [1], large)
    bytes_row(FLOAT32, "one step at 1e-6", [1], None)


def measure_coder() -> None:
    reports = {series: run_coder(folder_of(series)) for series in (TUNED, HELD_OUT, FLOAT32)}
    tables.begin(
        "One step at 1e-6 on one core, with hashing, in GB/s and as a share of `memcpy`'s rate:",
        ["Model"],
        ["Encoding", "%", "Applying to a copy", "%", "Applying in place", "%", "Target"],
    )
    for series, report in reports.items():
        target = 0 if series == FLOAT32 else 60
        cells = []
        for work in "patch", "apply to a copy", "apply in place":
            cells += [
                rounded(report[work]),
                figure([100 * report[work] / report["memcpy"]], target),
            ]
        tables.row(SERIES[series].title, *cells, f"{target}%" if target else "")
    tables.begin(
        "With no base, on one core. For bfloat16 the target is 68%, and ZipNN's rates:",
        ["Model"],
        ["Size, %", "ZipNN", "Compressing, GB/s", "ZipNN", "Decompressing, GB/s", "ZipNN"],
    )
    for series, report in reports.items():
        ours = Compression(report["percent"], report["compress"], report["decompress"])
        theirs = run_zipnn(load(folder_of(series)), SERIES[series].dtype)
        tables.row(
            SERIES[series].title,
            figure([ours.percent], most=100 if series == FLOAT32 else 68),
            rounded(theirs.percent),
            figure([ours.encoding_rate], theirs.encoding_rate),
            rounded(theirs.encoding_rate),
            figure([ours.decoding_rate], theirs.decoding_rate),
            rounded(theirs.decoding_rate),
        )


def hosts_rows(series: str, turn_counts: dict[Link, tuple[int, int]]) -> None:
    """For each link: the number of turns, and how many of them gloo takes part in."""
    versions = load(folder_of(series))
    ours = {"`watch`": methods.Watch(), "`fetch_into`": methods.FetchInto()}
    script, gloo = methods.XorScript(), methods.Broadcast()
    with trial(versions, [*ours.values(), script, gloo], READERS) as running:
        running.warm_up([0])
        running.measure([1], {gloo: 0})
        step = 2
        for link, (count, gloo_count) in turn_counts.items():
            running.shape(link)
            turns = running.measure(walk(versions, count, step), {gloo: gloo_count})
            step += count
            has_target = link is SLOW and series != FLOAT32
            for title, method in ours.items():
                tables.row(
                    SERIES[series].title,
                    link.title,
                    title,
                    *(milliseconds(turns[each]) for each in (method, script, gloo)),
                    figure(time_ratios(turns[script], turns[method]), 1.5 * has_target),
                    figure(time_ratios(turns[gloo], turns[method]), 30 * has_target),
                )


def measure_hosts() -> None:
    tables.begin(
        f"From the trainer's call until {READERS} hosts have the next version. For bfloat16 at "
        "1 Gbit/s the targets are\n1.5 times the XOR script's speed and 30 times gloo's:",
        ["Model", "Link", "Readers use"],
        ["tensord, ms", "XOR script, ms", "gloo, ms", "Lead over the script", "Lead over gloo"],
    )
    hosts_rows(TUNED, {FAST: (7, 3), SLOW: (9, 3)})
    hosts_rows(HELD_OUT, {FAST: (3, 1), SLOW: (5, 1)})
    hosts_rows(FLOAT32, {FAST: (1, 1), SLOW: (1, 1)})


def comparison_row(labels: list[str], ours: list[Turn], plain: list[Turn], size: int) -> None:
    tables.row(
        *labels,
        rounded(100 * statistics.median(turn.traffic for turn in ours) / size),
        milliseconds(ours),
        milliseconds(plain),
        figure(time_ratios(ours, plain), most=1.05),
    )


def link_rows(link: Link, size: int, turn_count: int) -> None:
    real = load(folder_of(TUNED)).cut(size)
    with_base = {"`fetch_into`": methods.FetchIntoAlone, "`publisher`": methods.Publisher}
    cases: list[tuple[str, Versions, dict[str, type[methods.Tensord]]]] = [
        ("one step", real, {"`publisher`": methods.Publisher}),
        ("no base", real, {"`fetch`": methods.FirstFetch, "`send`": methods.FirstSend}),
        ("wholly changed", real.wholly_changed(), {"`watch`": methods.WatchAlone, **with_base}),
        ("random", real.randomized(), {"`watch`": methods.WatchAlone, **with_base}),
    ]
    for data, versions, calls in cases:
        for call, kind in calls.items():
            ours, plain = kind(), kind(encoding="plain")
            with trial(versions, [ours, plain], link=link) as running:
                running.warm_up([0])
                turns = running.measure(walk(versions, turn_count))
            labels = [f"{link.title}, {versions.size / MIB:.0f} MiB", data, call]
            comparison_row(labels, turns[ours], turns[plain], versions.size)


def measure_links() -> None:
    tables.begin(
        'One transfer of bfloat16 between two hosts, by default and with `encoding="plain"`. The '
        "target is a ratio of\nat most 1.05:",
        ["Link", "Data", "Call"],
        ["Bytes, %", "Default, ms", "Plain, ms", "Ratio"],
    )
    link_rows(SLOW, 42 * MIB, 3)
    link_rows(FAST, 160 * MIB, 5)
    link_rows(UNSHAPED, 160 * MIB, 7)


PARTS: dict[str, Callable[[], None]] = {
    "bytes": measure_bytes,
    "coder": measure_coder,
    "hosts": measure_hosts,
    "links": measure_links,
    "first": followers.measure_first,
    "next": lambda: followers.measure_next(load(folder_of(TUNED))),
    "many": followers.measure_many,
    "far": followers.measure_far,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(PARTS):
        sys.exit(__doc__)
    check_isolated()
    for part in sys.argv[2:] or PARTS:
        PARTS[part]()
