"""Record what a release documents, in a folder beside this file that is named after its commit.

    PYTHONPATH=tests:scripts python tests/release/record.py e2368c2

A release is recorded once. The tests then need neither its code nor git.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from release.signatures import signatures
from support.checkouts import check_out, install

# Their code is in fragments, which do not run.
NOT_PROGRAMS = {"api.md", "writing-a-backend.md", "tutorial.md"}
DESCRIBE = """
import json
from release.surface import *
app = inspector()
print(json.dumps([sorted(command_facts(commands())), sorted(routes(app)), links(app)]))
"""


def main(commit):
    (folder := Path(__file__).parent / commit).mkdir()
    with tempfile.TemporaryDirectory() as work:
        tree = check_out(Path(work, "tree"), commit)
        for page in [tree / "README.md", *tree.glob("docs/*.md")]:
            blocks = re.findall(r"(?ms)^```python\n.*?^```\n", page.read_text("utf-8"))
            if blocks and page.name not in NOT_PROGRAMS:
                (folder / page.name).write_text("\n".join(blocks), "utf-8")
        ignored = shutil.ignore_patterns("support-service", "local_embedder.py")
        shutil.copytree(tree / "examples", folder / "examples", ignore=ignored)
        described = subprocess.check_output([install(tree, Path(work, "env")), "-c", DESCRIBE])
        surface = dict(zip(["commands", "routes", "links"], json.loads(described), strict=True))
        for name, data in (("surface", surface), ("signatures", signatures(tree))):
            (folder / f"{name}.json").write_text(json.dumps(data, indent=0) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
