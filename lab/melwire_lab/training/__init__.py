"""Trains a profile's tables and feature adapter, and fits the model's assets."""
