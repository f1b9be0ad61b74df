"""Rows and logs on a backend: their keys, checksums, caching and conditional writes."""
