"""Arguments that several programs share."""

import numpy as np
from registry import normal

SEED = np.array(11, np.uint32)


def normal64(*shape, seed=0):
    return normal(*shape, seed=seed, dtype=np.float64)
