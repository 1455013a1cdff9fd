"""Helpers for tests of streaming feature extraction."""

import numpy as np


def push_in_chunks(extractor, samples, boundaries):
    """The frames of `samples`, pushed in chunks that are split at the sample indices `boundaries`."""
    return np.concatenate([extractor.push(chunk) for chunk in np.split(samples, sorted(boundaries))])
