"""hatchling, told whether it is building an sdist. See `metadata_hook.py`."""

import os
from typing import Any

from hatchling import build as _hatchling
from hatchling.build import *  # noqa: F403


def build_sdist(sdist_directory: str, config_settings: dict[str, Any] | None = None) -> str:  # type: ignore[no-redef]
    os.environ["STATEKEEP_BUILDING_SDIST"] = "1"
    return _hatchling.build_sdist(sdist_directory, config_settings)
