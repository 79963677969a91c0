"""The first paper's losses in float64, with their derivatives worked by hand."""

import numpy as np
from scipy.special import log_expit, logsumexp, softmax

PAPER = {"floor_db": -60.0, "limit_db": 60.0, "bins": 40, "steepness": 0.5}


def polar(image, floor_db):
    image = np.asarray(image, complex if np.iscomplexobj(image) else float)
    magnitude = np.maximum(np.abs(image), 10 ** (floor_db / 20))
    level_slope = 20 / np.log(10) * (np.abs(image) == magnitude) * np.sign(image) / magnitude
    return np.sign(image), 20 * np.log10(magnitude), level_slope


def exact_mslae(prediction, target, floor_db=-60.0):
    sign, level, slope = polar(prediction, floor_db)
    target_sign, target_level, _ = polar(target, floor_db)
    error = sign * (1 - level / floor_db) - target_sign * (1 - target_level / floor_db)
    return np.abs(error).mean(), np.sign(error) * sign * slope / -floor_db / error.size


def exact_histogram(image, floor_db, limit_db, bins, steepness):
    """The log of the histogram, and the derivative of each bin's log mass by each pixel."""
    _, level, slope = polar(image, floor_db)
    beyond = steepness * (level.reshape(-1, 1) - np.linspace(-limit_db, limit_db, bins + 1))
    rise, fall = log_expit(beyond[:, :-1]), log_expit(-beyond[:, 1:])
    mass = logsumexp(rise + fall, 0)
    by_level = softmax(rise + fall, 0) * steepness * (np.exp(fall) - np.exp(rise))
    return mass - logsumexp(mass), by_level * slope.reshape(-1, 1)


def exact_kl(prediction, target, **constants):
    """The value, and the gradients in the prediction and in the target."""
    (log_q, by_q), (log_p, by_p) = (exact_histogram(x, **PAPER | constants) for x in (prediction, target))
    p, q = np.exp(log_p), np.exp(log_q)
    value = p @ (log_p - log_q)
    return value, *(g.reshape(target.shape) for g in (by_q @ (q - p), by_p @ (p * (log_p - log_q - value))))


def exact_total(prediction, target):
    return exact_mslae(prediction, target)[0] + 0.5 * exact_kl(prediction, target)[0]
