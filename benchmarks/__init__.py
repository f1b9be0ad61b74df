"""statekeep beside its peers. Run with `nox -s benchmarks`."""
