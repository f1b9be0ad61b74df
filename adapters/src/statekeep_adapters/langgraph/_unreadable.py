"""A listing leaves out what it cannot read, and says so."""

import logging

from statekeep import CorruptDataError, EncodingError, NewerDataError

UNREADABLE = (CorruptDataError, EncodingError, NewerDataError)


def report(error: Exception) -> None:
    logging.getLogger("statekeep").warning("Left out of a listing: %s", error)
