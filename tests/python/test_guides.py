"""The programs of the guides that need only numpy."""

import sys

import pytest
from harness import code_blocks, run


@pytest.mark.parametrize("page", ["guides/asyncio.md", "guides/pipeline.md", "guides/rollback.md"])
def test_it_prints_what_its_guide_says(page):
    result = run(sys.executable, "-B", "-c", *code_blocks(page, "python"))
    assert ([result.stdout.decode()], result.stderr) == (code_blocks(page, "text"), "")
