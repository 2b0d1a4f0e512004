"""The syntax of the tokens file."""

from pathlib import Path

from harness import TENSORD, run
from teams import FLAGS, Member

SECRET = "secret" * 4
GOOD = {
    "read-write {}": ([""], [""]),
    "read-only {} name=a.b_c-d@e": ([""], []),
    "read-write {} quota=1.5GiB prefix=b/ prefix=a/ prefix=a/x": (["a/", "b/"], ["a/", "b/"]),
    "read-write {}\tprefix=a/x/  read-prefix=a/ # prefix=b/": (["a/"], ["a/x/"]),
    "read-write {} read-prefix=* prefix=a/": ([""], ["a/"]),
    "read-write {} read-prefix=a/": (["a/"], []),
    'read-only {} prefix="my team/" prefix="*" prefix=é=#': (["*", "my team/", "é=#"], []),
}


def write(text):
    Path("tokens").write_text(text)
    Path("tokens").chmod(0o600)


def test_each_line_gives_the_rights_that_it_says(start):
    write("\r\n".join(line.format(f"{SECRET}{i}") for i, line in enumerate(GOOD)))
    daemon = start(*FLAGS)
    for i, expected in enumerate(GOOD.values()):
        with Member(daemon.address, f"{SECRET}{i}") as peer:
            status = peer.do(status={}).status
        assert (status.read_prefixes, status.write_prefixes) == expected
        assert status.principal == ("a.b_c-d@e" if i == 1 else f"line {i + 1}")


BAD = {
    "read-write name={} prefix=a/": "one token",
    "read-write {} {}": "one token",
    "read-write {} prefixes=a/": "any of name=",
    "read-write {} prefix = a/": "any of name=",
    "read-write {} prefix=": "must not be empty",
    'read-write {} prefix=""': "must not be empty",
    "read-write {} prefix=a/*": "no pattern or list",
    "read-write {} prefix=a/,b/": "no pattern or list",
    'read-write {} prefix="a/': "must end with one",
    'read-write {} prefix="a/"{}': "must end with one",
    "read-write {} prefix=" + "x" * 1025: "no bundle's name",
    "read-write {}" + " prefix=a" * 65: "at most 64 prefixes",
    "read-write {} name=a name=b": "twice",
    "read-write {} name=a/{}": "letters, digits",
    "read-write {} quota={}": "such as 512M",
    "read-write {} quota=0": "above 0",
    "read-write {} quota=1G quota=2G": "twice",
    "read-write subject={}": "RFC2253",
    "read-write subject=/CN=a": "RFC2253",
    "read-write subject=CN=a\nread-only subject=CN=a": "same subject",
}


def test_a_bad_line_is_explained_and_not_quoted():
    for line, cause in BAD.items():
        write("# the teams\n" + line.replace("{}", SECRET))
        complaint = run(TENSORD, "--check-config", "--tokens=tokens", status=2).stderr
        assert cause in complaint and "secret" not in complaint, line
        assert f"tokens:{2 + line.count(chr(10))}: " in complaint
