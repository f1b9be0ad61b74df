"""How hard the reliability tests try: briefly, or at length with STATEKEEP_LONG=1."""

import os

LONG = os.environ.get("STATEKEEP_LONG") == "1"


def scaled(quick, long):
    return long if LONG else quick
