"""Running the code in the docs."""

import os
import re
import subprocess
import sys

from support.programs import ROOT

_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Top-level `await` works, as in `python -m asyncio`. Each block that has one gets a new loop.
_RUNNER = """
import ast, asyncio, inspect, sys
def _run(page, blocks):
    for block in blocks:
        code = compile(block, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(result := eval(code, globals())):
            asyncio.run(result)
_run(*ast.literal_eval(sys.stdin.read()))
"""


def run_page(page, folder, *, setup="", env=None):
    """Run a page's ```python blocks in order, as one program in `folder`. Return its output.

    `page` is a path from the repository's root. `setup` is code to run first, for names that
    the page leaves to the reader, such as `model`. A traceback gives the page's own lines.
    """
    text = (ROOT / page).read_text("utf-8")
    blocks = ["\n" * text.count("\n", 0, b.start(1)) + b[1] for b in _BLOCK.finditer(text)]
    assert blocks, f"{page} has no Python in it"
    child = subprocess.run(
        [sys.executable, "-c", _RUNNER],
        input=ascii((str(ROOT / page), [setup, *blocks])),
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")} | (env or {}),
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout
