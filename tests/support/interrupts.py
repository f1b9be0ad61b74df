"""Raising an exception at each point where CPython would run a signal handler."""

import sys
import zlib
from collections import Counter


class Interrupter:
    """Interrupts calls at points that it has not used yet, one point for each call.

    A point is the start of a Python function or the return of a C function. `wanted(filename)`
    gives n to use one in n of a file's points, or 0 for none. Each point is used on its first
    `passes` passes within a call, so that loops are stopped part-way too.
    """

    def __init__(self, wanted=lambda filename: 1, passes=1, errors=(KeyboardInterrupt,)):
        self._wanted, self._passes, self._errors = wanted, passes, errors
        self._used = set()
        #: Where the last call was interrupted.
        self.where = None
        #: Kept with their tracebacks, as a notebook keeps them, so that no frame is cleaned up.
        self.caught = []

    def run(self, call):
        """Call `call()`, and say whether it was interrupted."""
        passed, raised = Counter(), []

        def profile(frame, event, _):
            code = frame.f_code
            if event not in ("call", "c_return") or code.co_filename == __file__:
                return
            if not (one_in := self._wanted(code.co_filename)):
                return
            place = code, frame.f_lasti, event
            passed[place] += 1
            if passed[place] > self._passes or (place, passed[place]) in self._used:
                return
            self._used.add((place, passed[place]))
            if zlib.crc32(f"{code.co_qualname}{frame.f_lasti}".encode()) % one_in == 0:
                self.where = f"{event} at {code.co_filename}:{frame.f_lineno}"
                raised.append(self._errors[len(self.caught) % len(self._errors)]())
                raise raised[0]

        # Python drops an interrupt that arrives in a finalizer, and reports it here.
        report, sys.unraisablehook = sys.unraisablehook, lambda _: None
        try:
            sys.setprofile(profile)
            call()
        except BaseException as error:
            if not raised:
                raise
            raised[0] = error
        finally:
            sys.setprofile(None)
            sys.unraisablehook = report
        self.caught += raised
        return bool(raised)
