#!/usr/bin/env python3
"""Reports the share of lines that the tests ran, and fails if any part has too few.

BUILD/missed.txt gets the lines that they did not run.
"""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import coverage

PARTS = "lib", "daemon", "client"
LEAST_PERCENT = 90

Line = tuple[Path, int, bool]  # Its file and number, and whether it ran.
Files = dict[Path, dict[int, bool]]


def in_tree(path: str) -> Path:
    resolved = Path(path).resolve()
    return resolved.relative_to(Path.cwd()) if resolved.is_relative_to(Path.cwd()) else resolved


def c_lines(build: Path) -> Iterator[Line]:
    """Starts from the compiler's notes, so that a file which never ran counts too."""
    notes = [note for part in PARTS for note in (build / "obj" / part).rglob("*.gcno")]
    sources = [n for n in notes if n.relative_to(build / "obj").with_suffix(".c").exists()]
    output = subprocess.run(
        ["gcov", "--json-format", "--stdout", *sources], capture_output=True, check=True
    )
    for report in output.stdout.splitlines():
        for file in json.loads(report)["files"]:
            path = in_tree(file["file"])
            yield from ((path, line["line_number"], line["count"] != 0) for line in file["lines"])


def python_lines(build: Path) -> Iterator[Line]:
    counter = coverage.Coverage(data_file=build / "python.coverage")
    counter.load()
    for file in counter.get_data().measured_files():
        _, statements, _, missed, _ = counter.analysis2(file)
        yield from ((in_tree(file), number, number not in missed) for number in statements)


def gather(build: Path) -> Files:
    """A header's line has run if it has in any file that includes it."""
    files: Files = defaultdict(lambda: defaultdict(bool))
    for path, number, has_run in (*c_lines(build), *python_lines(build)):
        if path.parts[0] in PARTS:
            files[path][number] |= has_run
    return files


def list_missed(files: Files) -> Iterator[str]:
    for path, lines in sorted(files.items()):
        if missed := [str(number) for number in sorted(lines) if not lines[number]]:
            yield f"{path}: {len(missed)} of {len(lines)}: {' '.join(missed)}\n"


def report(part: str, files: Files) -> bool:
    runs = [ran for path in files if path.parts[0] == part for ran in files[path].values()]
    percent = 100 * sum(runs) / max(len(runs), 1)
    verdict = "" if percent >= LEAST_PERCENT else f"  under {LEAST_PERCENT}%"
    print(f"{part + '/':8} {percent:5.1f}%  {sum(runs):6} of {len(runs):6} lines{verdict}")
    return not verdict


def main(build: Path) -> int:
    files = gather(build)
    (build / "missed.txt").write_text("".join(list_missed(files)))
    verdicts = [report(part, files) for part in PARTS]
    print(f"The lines that never ran are in {build}/missed.txt.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
