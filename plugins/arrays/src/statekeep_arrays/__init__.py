"""Stores NumPy and pandas values exactly. statekeep finds this package by its entry points."""
