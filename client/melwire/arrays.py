"""Names for the array types that cross module boundaries."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.int16]
Floats = NDArray[np.float32]
Octets = NDArray[np.uint8]
Flags = NDArray[np.bool_]

FRAMES_PER_SECOND = 100
