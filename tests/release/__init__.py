"""What each release documented, as `record.py` wrote it down, checked against today's code."""

from pathlib import Path

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/signatures.json"))
