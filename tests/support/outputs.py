"""What a tool might return that is not JSON."""

from decimal import Decimal
from ipaddress import IPv4Address

from pydantic import AnyUrl, HttpUrl


class Score(float):
    """As numpy's floats are."""


TOOL_OUTPUT = {
    "links": (AnyUrl("file:///report.txt"), HttpUrl("https://example.com/a")),
    "host": IPv4Address("127.0.0.1"),
    "raw": b"\xff",
    "by number": {1: {Decimal("1.50")}},
    "score": Score(0.5),
}
