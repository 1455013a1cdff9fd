"""Defaults that the commands need without importing numba."""

DEFAULT_PROFILE = "es201108"
