"""Usage: manual.py TEMPLATE PROGRAM_FOLDER

Prints a man page. A line of the template that is one of the marks in PARTS becomes text from the
programs' --help, so that the two cannot drift apart.
"""

import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

FLAG = re.compile(
    r"^  (?:-(\w), |    )--([\w-]+) (\[?[A-Z][A-Z:=_\[]*\]?(?= ))? *(.*)", re.MULTILINE
)
NOT_SETTINGS = {"config", "check-config", "help", "version"}


class Flag(NamedTuple):
    letter: str
    name: str
    value: str
    meaning: str


def help_of(program: Path, *command: str) -> str:
    return subprocess.check_output([program, *command, "--help"], text=True)


def flags_in(text: str) -> list[Flag]:
    return [Flag(*fields) for fields in FLAG.findall(text)]


def rows_under(heading: str, text: str) -> list[list[str]]:
    table = text.split(f"\n{heading}\n")[1].split("\n\n")[0]
    return [line.split(maxsplit=1) for line in table.splitlines()]


def escape(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-")
    return re.sub(r"^(?=[.'])", r"\\&", text, flags=re.MULTILINE)


def entry(term: str, value: str, meaning: str) -> str:
    return f".TP\n\\fB{escape(term)}\\fR \\fI{escape(value)}\\fR\n{escape(meaning)}"


def flag_entry(flag: Flag) -> str:
    short = f"-{flag.letter}, " if flag.letter else ""
    return entry(f"{short}--{flag.name}", flag.value, flag.meaning)


def daemon_flags(folder: Path) -> Iterator[str]:
    return map(flag_entry, flags_in(help_of(folder / "tensord")))


def daemon_settings(folder: Path) -> Iterator[str]:
    for flag in flags_in(help_of(folder / "tensord")):
        if flag.name not in NOT_SETTINGS:
            yield entry(f"{flag.name} =", flag.value or "true|false", flag.meaning)


def common_flags(folder: Path) -> Iterator[str]:
    return map(flag_entry, flags_in(help_of(folder / "tensorctl")))


def commands(folder: Path) -> Iterator[str]:
    overview = help_of(folder / "tensorctl")
    for command, _ in rows_under("Commands:", overview):
        text = help_of(folder / "tensorctl", command)
        usage, *details, _ = text.split("\n\n")
        yield f'.SS "{escape(usage.removeprefix("Usage: ").strip())}"'
        yield "\n.PP\n".join(map(escape, details))
        yield from (flag_entry(flag) for flag in flags_in(text) if flag not in flags_in(overview))


def exit_codes(folder: Path) -> Iterator[str]:
    for code, meaning in rows_under("Exit codes:", help_of(folder / "tensorctl")):
        yield entry(code, "", meaning)


PARTS: dict[str, Callable[[Path], Iterator[str]]] = {
    "@DAEMON_FLAGS@": daemon_flags,
    "@DAEMON_SETTINGS@": daemon_settings,
    "@COMMON_FLAGS@": common_flags,
    "@COMMANDS@": commands,
    "@EXIT_CODES@": exit_codes,
}


def main(template: Path, folder: Path) -> None:
    for line in template.read_text().splitlines():
        print("\n".join(PARTS[line](folder)) if line in PARTS else line)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
