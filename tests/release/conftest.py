# A release's example backend has a test of its own, which test_programs.py runs.
collect_ignore_glob = ["*/examples"]
