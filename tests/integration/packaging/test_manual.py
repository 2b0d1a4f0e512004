"""The samples and links of the README and the manual, but for those of TLS and gRPC."""

import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from definitions import collection, dtype, node
from harness import BUILD, ROOT, SANITIZED, TENSORCTL, TENSORD, code_blocks, run
from safetensors.numpy import load_file, save_file
from wire import FLOAT32

pytestmark = pytest.mark.skipif(SANITIZED, reason="it is about the pages, and not the programs")

PAGES = [ROOT / "README.md", ROOT / "client/python/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def block_with(words, page, language="sh"):
    (block,) = (block for block in code_blocks(page, language) if words in block)
    return block


def shell(script, address="unix:socket"):
    """Runs as in the checkout, but keeps off the default address and the machine's /dev/shm."""
    Path("examples").symlink_to(ROOT / "examples")
    preamble = f"""
        tensord() {{ exec {shlex.quote(str(TENSORD))} --listen "$TENSORD_ADDR" "$@"; }}
        trap 'test -z "$!" || kill $!; wait' EXIT
    """
    environment = os.environ | {
        "PATH": f"{BUILD}/bin:{os.environ['PATH']}",
        "TENSORD_ADDR": address,
    }
    script = script.replace("/dev/shm/tensord", "shm")
    return run("sh", "-ec", preamble + script, env=environment).stdout.decode()


def test_the_readme():
    _install, *use = block_with("tensorctl", "../README.md").splitlines(keepends=True)
    shell("".join(use))
    np.testing.assert_equal(load_file("copy.safetensors"), load_file("examples/model.safetensors"))


def test_sharing_one_copy():
    printed = shell(block_with("--shm-dir", "devices.md"))
    assert re.search(r"/shm/shm/model@\d+\.safetensors\n", printed)


def test_calling_an_op(daemon):
    printed = shell(block_with("tensorctl call", "functions.md"), daemon.address)
    w = load_file("examples/model.safetensors")["w"]
    assert printed.endswith(" ".join(f"{value:g}" for value in (w @ w.T).flat) + "\n")


def test_importing_a_graph(daemon):
    images = node("images", "Placeholder", dtype=dtype(FLOAT32))
    head = node("head/Softmax", "Softmax", "images", T=dtype(FLOAT32))
    Path("model.pb").write_bytes(collection(images, head))
    batch = np.arange(6, dtype=np.float32).reshape(2, 3) ** 2 / 10
    np.save("batch.npy", batch)
    assert "head_softmax" in shell(block_with("tensorctl import", "cli.md"), daemon.address)
    scores = np.exp(batch) / np.exp(batch).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(np.load("likeness.npy"), scores @ scores.T, rtol=1e-5)


def test_moving_only_the_changes(daemon):
    weights = np.random.default_rng(1).random(1 << 18, "f4")
    save_file({"w": weights}, "step1.safetensors")
    weights[::1000] += 1
    save_file({"w": weights}, "step2.safetensors")
    printed = shell(block_with("--base", "cli.md"), daemon.address)
    assert ["KiB moved" in line for line in printed.splitlines()] == [False, False, True, True]
    np.testing.assert_equal(load_file("mine.safetensors"), {"w": weights})


def test_comparing(daemon):
    printed = shell(block_with("tensorctl diff", "cli.md"), daemon.address)
    count = len(load_file("examples/model.safetensors"))
    assert printed.count(f": {count} tensors, {count} same\n") == 2


def test_the_configuration_file():
    Path("tensord.conf").write_text(*code_blocks("cli.md", "ini"))
    run(TENSORD, "--check-config", "tensord.conf")


def test_the_c_fragments_compile():
    blocks = code_blocks("libraries.md", "c")
    functions = [block for block in blocks if block.endswith("\n}\n") and "return" in block]
    Path("fragments.c").write_text(f"""
        #include <tensord/builder.h>
        #include <tensord/client.h>
        {"".join(functions)}
        void client(void) {{ {"".join(block for block in blocks if block not in functions)} }}
        void build(td_registry *registry, td_serialized function_def, td_error error) {{
          {"".join(code_blocks("graphs.md", "c"))}
        }}
    """)
    folders = f"-I{ROOT}/lib/include", f"-I{ROOT}/client/lib/include"
    run("cc", "-std=c11", "-pedantic-errors", "-fsyntax-only", *folders, "fragments.c")


def test_every_command_and_flag_is_described():
    def help_of(*command):
        return run(*command, "--help").stdout.decode()

    page = (ROOT / "docs/cli.md").read_text()
    table = help_of(TENSORCTL).split("Commands:\n")[1].split("\n\n")[0]
    commands = [line.split()[0] for line in table.splitlines()]
    assert [command for command in commands if not re.search(f"`{command}[ `]", page)] == []
    helps = help_of(TENSORD) + "".join(help_of(TENSORCTL, command) for command in commands)
    described, offered = (set(re.findall(r"--[a-z][a-z-]+", text)) for text in (page, helps))
    assert described == offered


def test_every_c_name_exists():
    sources = (path for top in ("lib", "client") for path in (ROOT / top).rglob("*.h"))
    declared, named = (
        {name for path in paths for name in re.findall(r"\b(?:td|TD)_\w+", path.read_text())}
        for paths in (sources, PAGES)
    )
    assert named - declared == set()


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_index_has_every_page():
    docs = ROOT / "docs"
    linked = {docs / path for path in re.findall(r"\]\(([^)#]*)", prose_of(docs / "README.md"))}
    assert set(docs.rglob("*.md")) - linked == {docs / "README.md"}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
