"""What every part needs and no storage is involved in: time, retries, threads, the cache."""
