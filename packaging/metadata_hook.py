"""The dependencies of `statekeep` on its siblings, none of which is on an index.

In a checkout they are paths, so that `pip install .` and git URLs work. In an sdist, and
so in the wheel built from it, they are versions.
"""

import os
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class Siblings(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        if Path(self.root, "PKG-INFO").exists():
            return
        metadata["dependencies"] = list(map(self._requirement, self.config["always"]))
        metadata["optional-dependencies"] = {
            extra: [self._requirement(sibling)] for extra, sibling in self.config["extras"].items()
        }

    def _requirement(self, sibling: str) -> str:
        """From a folder with optional extras, such as `cli[ui]`."""
        folder, bracket, extras = sibling.partition("[")
        path = Path(self.root, folder).resolve()
        project = tomllib.loads((path / "pyproject.toml").read_text("utf-8"))["project"]
        name = project["name"] + bracket + extras
        if os.environ.get("STATEKEEP_BUILDING_SDIST"):
            return f"{name}=={project['version']}"
        return f"{name} @ {path.as_uri()}"
