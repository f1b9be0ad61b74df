"""Functions run in forked processes, which start in a millisecond and may be closures."""

import multiprocessing
import traceback
import warnings
from contextlib import ExitStack, contextmanager

FORK = multiprocessing.get_context("fork")


class Child:
    def __init__(self, function, arguments):
        self._replies, sender = FORK.Pipe(duplex=False)

        def main():
            try:
                sender.send((True, function(*arguments)))
            except BaseException:
                sender.send((False, traceback.format_exc()))

        self.process = FORK.Process(target=main, daemon=True)
        with warnings.catch_warnings():
            # Forking beside threads is one of the things under test.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.process.start()
        sender.close()

    def result(self):
        succeeded, value = self._replies.recv()
        assert succeeded, f"A child process failed:\n{value}"
        return value

    def kill(self):
        self.process.kill()
        self.process.join()


@contextmanager
def child(function, *arguments):
    started = Child(function, arguments)
    try:
        yield started
    finally:
        started.kill()


def in_child(function, *arguments):
    with child(function, *arguments) as started:
        return started.result()


def in_children(count, function):
    """The results of `function(number, start)`. All leave `start()` at the same moment."""
    barrier = FORK.Barrier(count, timeout=120)
    with ExitStack() as stack:
        started = [stack.enter_context(child(function, n, barrier.wait)) for n in range(count)]
        return [each.result() for each in started]
