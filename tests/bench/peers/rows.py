"""What is measured, and how each row of the table comes from it."""

from dataclasses import dataclass
from typing import Literal

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True)
class Case:
    """One run of a load program."""

    scenario: str
    size: int  # For the model, what its sizes are divided by.
    connections: int = 1
    milliseconds: int = 300
    turns: int = 1  # In each round. Close rows need many, since the machine's speed wanders.
    is_far: bool = False
    is_alone: bool = False  # It has a new server to itself.


Unit = Literal["GB/s", "thousands a second", "µs", "ms", "ns a byte", "MiB"]


@dataclass(frozen=True)
class Row:
    title: str
    case: Case
    figure: str  # A cost, as the load program names it.
    unit: Unit

    def express(self, cost: float, size: float) -> float:
        return {
            "GB/s": size / cost / 1e9,
            "thousands a second": 1 / cost / 1e3,
            "µs": cost * 1e6,
            "ms": cost * 1e3,
            "ns a byte": cost * 1e9 / size,
            "MiB": cost / MIB,
        }[self.unit]


def both_ways(title: str, case: Case, unit: Unit, figure: str = "each") -> list[Row]:
    return [Row(title.format(way), case, f"{way}.{figure}", unit) for way in ("send", "fetch")]


def brief(size: int, connections: int = 1) -> Case:
    return Case("transfer", size, connections, milliseconds=100, turns=7)


SMALL = brief(KIB)
LARGE = Case("transfer", 64 * MIB, milliseconds=500)
RELAY = Case("relay", 64 * MIB, milliseconds=1000)
HUGE = Case("transfer", GIB, is_alone=True)
CROWD = Case("transfer", MIB, 256, milliseconds=500, is_alone=True)
INTRUSION = Case("intrude", 64 * MIB, 2, milliseconds=1000, turns=3)
PUBLISHING = Case("publish", 64 * MIB, 9, milliseconds=500)
RATE: Unit = "thousands a second"

ROWS = (
    *both_ways("{} 1 KiB", SMALL, RATE),
    *both_ways("{} 32 KiB", brief(32 * KIB), "GB/s"),
    *both_ways("{} 1 MiB", brief(MIB), "GB/s"),
    *both_ways("{} 64 MiB", LARGE, "GB/s"),
    Row("fetch 64 MiB, each version once", RELAY, "relay.median", "GB/s"),
    *both_ways("{} 1 GiB", HUGE, "GB/s"),
    Row("first send of 1 GiB to a new server", HUGE, "first.each", "GB/s"),
    *both_ways("{} GPT-2, 160 tensors", Case("model", 1), "GB/s"),
    *both_ways("{} 1 KiB, 16 connections", brief(KIB, 16), RATE),
    *both_ways(
        "{} 1 KiB, 256 connections", Case("transfer", KIB, 256, milliseconds=300, turns=2), RATE
    ),
    *both_ways("{} 1 MiB, 16 connections", brief(MIB, 16), "GB/s"),
    *both_ways("{} 1 MiB, 256 connections", CROWD, "GB/s"),
    Row("publish 64 MiB to 8 readers", PUBLISHING, "publish.each", "ms"),
    *both_ways("{} 1 KiB, median", SMALL, "µs", "median"),
    *both_ways("{} 1 KiB, 99th percentile", SMALL, "µs", "p99"),
    Row("fetch 1 KiB beside large sends, median", INTRUSION, "probe.median", "µs"),
    Row("fetch 1 KiB beside large sends, 99th percentile", INTRUSION, "probe.p99", "µs"),
    *both_ways("CPU time to {} 1 KiB", SMALL, "µs", "processor"),
    *both_ways("CPU time to {} 64 MiB", LARGE, "ns a byte", "processor"),
    Row("peak memory, 1 GiB", HUGE, "memory", "MiB"),
    Row("peak memory, 1 MiB on 256 connections", CROWD, "memory", "MiB"),
    *both_ways("{} 1 KiB, 20 ms away", Case("transfer", KIB, 1, 100, is_far=True), "ms", "median"),
    *both_ways("{} 16 MiB, 20 ms away", Case("transfer", 16 * MIB, is_far=True), "GB/s"),
)
