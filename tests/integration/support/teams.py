"""A daemon that two teams share, and their connections."""

from pathlib import Path

from wire import OK, Peer, blob, request, send

A, B, GUEST, ADMIN = (f"{who}-0123456789abcdef" for who in ("a", "b", "guest", "admin"))
LINES = {
    A: "read-write {} name=team-a prefix=a/ read-prefix=shared/",
    B: "read-write {} name=team-b prefix=b/ prefix=shared/",
    GUEST: "read-only {} prefix=shared/",
    ADMIN: "read-write {}",
}
FLAGS = "--no-gpu", "--memory-limit=256M", "--threads=2", "--tokens=tokens"


def write_tokens(changes=None):
    """Writes the tokens file, and one for each token. A change to None revokes its token."""
    lines = {token: line for token, line in (LINES | (changes or {})).items() if line}
    Path("tokens").write_text("".join(line.format(token) + "\n" for token, line in lines.items()))
    Path("tokens").chmod(0o600)
    for token in lines:
        Path(token.partition("-")[0] + ".token").write_text(token)


def reload(daemon, changes):
    write_tokens(changes)
    daemon.reload()


class Member(Peer):
    """A peer that has shown a token."""

    def __init__(self, address, token, **options):
        super().__init__(address, **options)
        try:
            self.do(authenticate={"token": token})
        except AssertionError:
            self.close()
            raise

    def do(self, code=OK, cause="", **kind):
        return self.ask(request(**kind), code, cause)

    def put(self, name, data=b"x", code=OK, device="", **fields):
        return self.ask(send(name, device, blob(data), **fields), code).version

    def names(self, **fields):
        return [bundle.name for bundle in self.do(list=fields).bundles]
