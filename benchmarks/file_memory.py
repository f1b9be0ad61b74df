"""Peak memory while a file goes into a folder and out: `python benchmarks/file_memory.py MB`."""

import hashlib
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import statekeep
from statekeep_files import Files


class Noise:
    def __init__(self, size: int) -> None:
        self._left = size

    def read(self, size: int) -> bytes:
        data = os.urandom(min(size, self._left))
        self._left -= len(data)
        return data


def peak_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def main(size: int) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        statekeep.open(Path(folder).as_uri(), sync=False) as keep,
    ):
        files, before, start = Files(keep), peak_mb(), time.perf_counter()
        file = files.put(Noise(size), name="noise")
        stored, sha256 = time.perf_counter(), hashlib.sha256()
        with files.open(file.id) as stream:
            while data := stream.read(1_000_000):
                sha256.update(data)
        if (file.size, file.sha256) != (size, sha256.hexdigest()):
            raise SystemExit("The file did not read back as it was put.")
        print(f"In: {stored - start:.1f} s. Out: {time.perf_counter() - stored:.1f} s.")
        print(f"Peak memory: {before:.0f} MB before, and {peak_mb():.0f} MB after.")


if __name__ == "__main__":
    main(int(sys.argv[1]) * 1_000_000)
