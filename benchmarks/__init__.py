"""statekeep compared with other stores, and with its own commits. Run with `nox -s benchmarks`."""
