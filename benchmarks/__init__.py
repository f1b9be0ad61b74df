"""statekeep compared with other stores, and with its release. Run with `nox -s benchmarks`."""
