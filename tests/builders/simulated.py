"""`simulated_rf`, tiny, and with noise for its echoes, which spares compiling the simulator."""

import numpy as np

TINY = {"train": 1, "validation": 1, "test": 1, "elements": 8, "waves": 3, "rows": 48, "columns": 32}


def noise(settings, stream, index):
    """In place of `simulated_rf.simulated`."""
    shape = settings.waves, settings.elements, settings.samples()
    return np.random.default_rng(index).standard_normal(shape, np.float32), settings.acquisition()
