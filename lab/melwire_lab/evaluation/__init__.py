"""Manifests of recordings, and word error rates."""
