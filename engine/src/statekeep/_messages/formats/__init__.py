"""All that statekeep knows of providers' and frameworks' message formats.

Formats are told apart by the fields that they use, since their classes are not imported.
What is not understood is kept as data, and never left out.
"""

from statekeep._messages.formats.answers import answer_to
from statekeep._messages.formats.fields import Link, as_text
from statekeep._messages.formats.messages import Parsed, is_message, own_id, parse
from statekeep._messages.formats.pairing import Pairing

__all__ = ["Link", "Pairing", "Parsed", "answer_to", "as_text", "is_message", "own_id", "parse"]
