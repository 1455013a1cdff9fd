"""A custom front end: `melwire lab compare DIRECTORY --candidates es201108,examples/candidate.py:coarse_mfcc`."""

import numpy as np

import melwire
from melwire_lab.compare import Candidate


def coarse_mfcc(task_rate: int) -> Candidate:
    """Every fourth ES 201 108 frame, with each of its 14 coefficients quantized to one byte."""
    rate = 16000 if task_rate >= 16000 else 8000

    def extract_features(samples: np.ndarray) -> np.ndarray:
        return (melwire.mfcc(samples, rate)[::4] / 2).round().clip(-96, 159)

    return Candidate("coarse-mfcc", rate, extract_features, band_hz=(64, rate / 2), bits_per_second=14 * 8 * 25)
