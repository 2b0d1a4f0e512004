"""Runs fuzz targets one after another, each until it has had its CPU time or has found a fault."""

import argparse
import hashlib
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CORPUS = Path(__file__).parent / "corpus"
WORK = Path("build/fuzz")  # What the runs have learnt, and the inputs that failed.
LIMITS = ["-max_len=4096", "-timeout=30", "-rss_limit_mb=4096"]
KEPT_SIZE = 64 << 10  # Of a target's inputs in the repository, beside those with a comment.
TICKS = os.sysconf("SC_CLK_TCK")


def corpus_lines(target: str) -> list[str]:
    return (CORPUS / f"{target}.hex").read_text().splitlines()


def unpack(target: str) -> Path:
    folder = WORK / target
    folder.mkdir(parents=True, exist_ok=True)
    for line in corpus_lines(target):
        data = bytes.fromhex(line.partition(" ")[0])
        (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)
    return folder


def start(fuzzer: Path, scratch: str, log: Path, *arguments: str | Path) -> subprocess.Popen[bytes]:
    settings = {"TMPDIR": scratch, "CMOCKA_TEST_ABORT": "1", "UBSAN_OPTIONS": "print_stacktrace=1"}
    faults = f"-artifact_prefix={WORK / fuzzer.name}-"
    with log.open("wb") as output:
        return subprocess.Popen(
            [fuzzer, faults, *LIMITS, *arguments],
            env=os.environ | settings,
            stdout=output,
            stderr=output,
        )


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / TICKS


def fuzz(fuzzer: Path, scratch: str, seconds: int) -> bool:
    log = WORK / f"{fuzzer.name}.log"
    stop = Path(scratch) / "stop"
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    flags = "-print_final_stats=1", "-reload=0", f"-stop_file={stop}"
    with start(fuzzer, scratch, log, *flags, unpack(fuzzer.name)) as process:
        while process.poll() is None and cpu_seconds(process.pid) < seconds:
            time.sleep(0.5)
        stop.write_text("stop")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    used = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    text = log.read_text(errors="replace")
    runs = ["0", *re.findall(r"number_of_executed_units: (\d+)", text)][-1]
    edges = ["0", *re.findall(r" cov: (\d+)", text)][-1]
    verdict = f"FAILED: see {log}" if process.returncode else "ok"
    print(f"{fuzzer.name:<11}{used:5.0f} s of CPU {runs:>9} runs {edges:>6} edges  {verdict}")
    return process.returncode == 0


def edges_by_input(control: str) -> dict[str, set[str]]:
    """Reads the control file of a merge: a count, a count, the paths, and then their findings."""
    lines = control.splitlines()
    paths = lines[2 : 2 + int(lines[0])]
    findings = (line.split() for line in lines if line.startswith("FT "))
    return {paths[int(index)]: set(edges) for _, index, *edges in findings}


def keep(fuzzer: Path, scratch: str) -> bool:
    """Rewrites a corpus with the inputs that reach the most new edges for their size."""
    control, merged = Path(scratch) / "control", Path(scratch) / "merged"
    merged.mkdir()
    flags = "-set_cover_merge=1", "-use_counters=0", f"-merge_control_file={control}"
    log = WORK / f"{fuzzer.name}.log"
    if start(fuzzer, scratch, log, *flags, merged, unpack(fuzzer.name)).wait():
        return False
    found = {Path(path).read_bytes(): e for path, e in edges_by_input(control.read_text()).items()}
    commented = [line for line in corpus_lines(fuzzer.name) if " " in line]
    chosen: list[str] = []
    total, room = len(set().union(*found.values())), KEPT_SIZE
    reached: set[str] = set()
    while found := {d: e - reached for d, e in found.items() if e - reached and 0 < len(d) <= room}:
        best = max(found, key=lambda data: len(found[data]) / (len(data) + 16))
        chosen.append(best.hex())
        reached |= found[best]
        room -= len(best)
    lines = commented + sorted(chosen)
    (CORPUS / f"{fuzzer.name}.hex").write_text("".join(f"{line}\n" for line in lines))
    print(f"{fuzzer.name:<11}{len(chosen):5} inputs reach {len(reached)} of {total} edges")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzers", type=Path, help="the folder of the programs")
    parser.add_argument(
        "targets", nargs="*", default=sorted(path.stem for path in CORPUS.iterdir())
    )
    parser.add_argument("--seconds", type=int, default=300, help="of CPU time, for each target")
    parser.add_argument("--keep", action="store_true", help="do not fuzz; " + str(keep.__doc__))
    options = parser.parse_intermixed_args()
    results = []
    for target in options.targets:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
            fuzzer = options.fuzzers / target
            done = keep(fuzzer, scratch) if options.keep else fuzz(fuzzer, scratch, options.seconds)
            results.append(done)
            sys.stdout.flush()
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
