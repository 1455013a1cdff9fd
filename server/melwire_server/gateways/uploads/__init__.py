"""Recordings uploaded over HTTP: stored within limits, decoded in a thread, and answered whole or as events."""
