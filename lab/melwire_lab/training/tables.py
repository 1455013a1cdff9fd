"""Learns codebooks, and the tables of es201108."""

import numpy as np

from melwire.arrays import Floats
from melwire.audio.resampler import resample_audio
from melwire.frontend import mfcc
from melwire.profiles import Tables
from melwire.profiles.es201108 import Es201108Profile
from melwire.profiles.quantizer import SplitQuantizer
from melwire.profiles.rfc3557 import INDEX_BITS
from melwire_lab.training.augmentation import ExampleGenerator
from melwire_lab.training.corpus import SAMPLE_RATE

EXAMPLE_FRAMES = 400


def learn_codebook(points: Floats, codebook_size: int, random: np.random.Generator) -> Floats:
    """Lloyd's algorithm, on a sample at first and then on all the points."""
    points = np.ascontiguousarray(points)
    codebook = points[random.choice(len(points), codebook_size)]
    for sample in [points[:: max(1, len(points) // (200 * codebook_size))].copy()] * 60 + [points] * 15:
        nearest = SplitQuantizer([codebook]).quantize_vectors(sample)[:, 0]
        counts = np.bincount(nearest, minlength=codebook_size)
        sums = np.stack([np.bincount(nearest, axis, codebook_size) for axis in sample.T], axis=1)
        codebook = (sums / counts.clip(1)[:, None]).astype(np.float32)
        codebook[counts == 0] = sample[random.choice(len(sample), np.count_nonzero(counts == 0))]
    return codebook


def learn_es201108_tables(examples: ExampleGenerator, rate: int, count: int) -> Tables:
    recordings = [
        mfcc(resample_audio(examples.draw_speech(EXAMPLE_FRAMES).degraded, SAMPLE_RATE, rate), rate)
        for _ in range(count)
    ]
    frames = np.concatenate(recordings)
    frames = frames[frames[:, 13] > 2]  # digital silence is an outlier that would take codebook entries
    # Speech frames have three times the weight of pauses.
    frames = np.concatenate(
        [frames] + [part[part[:, 13] > max(2.0, float(part[:, 13].max()) - 7)] for part in recordings] * 2
    )
    weights = np.ones(14, np.float32)
    weights[12:] = 1 / frames[:, 12:].var(axis=0)
    arrays: dict[str, Floats] = {"weights": weights, "thresholds": np.zeros(14, np.float32)}
    for index, bits in enumerate(INDEX_BITS):
        columns = slice(2 * index, 2 * index + 2)
        scales = np.sqrt(weights[columns])
        codebook = learn_codebook(frames[:, columns] * scales, 1 << bits, examples.random)
        codebook /= scales
        # The rarest entry comes first, so that speech is almost never coded as a null pair.
        arrays[f"codebook_{index}"] = codebook[np.argsort(-np.linalg.norm(codebook - codebook.mean(0), axis=1))]
    profile = Es201108Profile(Tables("es201108", rate, arrays))
    coded = profile.decode(profile.encode(np.concatenate(recordings)))
    arrays["thresholds"] = np.quantile(np.abs(coded[::2] - coded[1::2]), 0.999, axis=0).astype(np.float32)
    return Tables("es201108", rate, arrays)
