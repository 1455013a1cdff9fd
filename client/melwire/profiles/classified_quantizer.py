"""Classified vector quantization: each class of block has its own principal axes and codebooks.

A steady vowel, an onset and a pause vary along different axes. At a low bit rate, the gain from separating them exceeds
the cost of the class index.
"""

import numpy as np

from melwire.arrays import Floats, Octets
from melwire.profiles.quantizer import SplitQuantizer
from melwire.profiles.tables import ANY_LENGTH, Tables
from melwire.profiles.transform import LinearTransform

CODEBOOK_SIZE = 256


class SingleClassQuantizer:
    """Split vector quantization of `width` coefficients, with `codebooks` of (splits, CODEBOOK_SIZE, split width)."""

    class_count = 1

    def __init__(self, codebooks: Floats) -> None:
        self._codebooks = codebooks
        self._quantizer = SplitQuantizer(list(codebooks))
        self.width = codebooks[:, 0].size

    def quantize_vectors(self, vectors: Floats) -> tuple[Octets, Octets]:
        """Quantize float32 (n, width). Returns the class indices, (n,), and the codeword indices, (n, splits)."""
        return np.zeros(len(vectors), np.uint8), self._quantizer.quantize_vectors(vectors)

    def dequantize_indices(self, _classes: Octets, indices: Octets) -> Floats:
        return np.reshape(self._codebooks[np.arange(len(self._codebooks)), indices], (len(indices), self.width))


class GaussianClassifier:
    """Maximum-likelihood classification among Gaussians, on the leading coefficients of a vector.

    The parameters are named as the tables are: `centres` holds the means, (classes, width); `whitenings` the whitening
    matrices, (classes, leading, leading); and `penalties` the log-determinants of the covariances, (classes,).
    """

    def __init__(self, centres: Floats, whitenings: Floats, penalties: Floats) -> None:
        self._leading_count = whitenings.shape[1]
        self._log_determinants = penalties
        self._whitening = LinearTransform(np.hstack(list(whitenings)))
        self._whitened_means = (centres[:, : self._leading_count, None] * whitenings).sum(axis=1)

    def __call__(self, vectors: Floats) -> Octets:
        """float32 (n, width) to class indices, uint8 (n,)."""
        whitened = self._whitening(vectors[:, : self._leading_count])
        residuals = whitened.reshape(len(vectors), *self._whitened_means.shape) - self._whitened_means
        return np.asarray((np.square(residuals).sum(axis=2) + self._log_determinants).argmin(axis=1), np.uint8)


class MultiClassQuantizer:
    """Subtracts the mean of a vector's class, projects it onto that class's axes, and quantizes the projection."""

    def __init__(self, tables: Tables, split_count: int) -> None:
        self._means = tables.get_array("centres", ANY_LENGTH, ANY_LENGTH)
        self.class_count, self.width = self._means.shape
        self._split_count = split_count
        whitenings = tables.get_array("whitenings", self.class_count, ANY_LENGTH, ANY_LENGTH)
        self._classifier = GaussianClassifier(self._means, whitenings, tables.get_array("penalties", self.class_count))
        codebooks = tables.get_array("codebooks", self.class_count, split_count, CODEBOOK_SIZE, ANY_LENGTH)
        self._quantizers = list(map(SingleClassQuantizer, codebooks))
        axes = tables.get_array("axes", self.class_count, self.width, self._quantizers[0].width)
        self._projections = list(map(LinearTransform, axes))
        self._back_projections = [LinearTransform(matrix.T) for matrix in axes]

    def quantize_vectors(self, vectors: Floats) -> tuple[Octets, Octets]:
        """Quantize float32 (n, width). Returns the class indices, (n,), and the codeword indices, (n, splits)."""
        classes = self._classifier(vectors)
        indices = np.empty((len(vectors), self._split_count), np.uint8)
        for class_index in set(classes.tolist()):
            is_member = classes == class_index
            projected = self._projections[class_index](vectors[is_member] - self._means[class_index])
            indices[is_member] = self._quantizers[class_index].quantize_vectors(projected)[1]
        return classes, indices

    def dequantize_indices(self, classes: Octets, indices: Octets) -> Floats:
        vectors: Floats = self._means[classes]
        for class_index in set(classes.tolist()):
            is_member = classes == class_index
            projected = self._quantizers[class_index].dequantize_indices(classes[is_member], indices[is_member])
            vectors[is_member] += self._back_projections[class_index](projected)
        return vectors


def create_block_quantizer(tables: Tables, split_count: int) -> SingleClassQuantizer | MultiClassQuantizer:
    if "centres" in tables.arrays:
        return MultiClassQuantizer(tables, split_count)
    return SingleClassQuantizer(tables.get_array("codebooks", split_count, CODEBOOK_SIZE, ANY_LENGTH))
