"""The baselines of Shiri et al.: 16 texture features of the target patch, and three classifiers."""

from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float, UInt8

from usjax._core.extras import require

DISTANCES = (1, 3, 7)


@runtime_checkable
class Estimator(Protocol):
    """What is used of a scikit-learn classifier."""

    def fit(self, features: np.ndarray, classes: np.ndarray, /) -> object: ...
    def predict_proba(self, features: np.ndarray, /) -> np.ndarray: ...


def texture_features(patch: UInt8[np.ndarray, "row column"]) -> Float[np.ndarray, " 16"]:
    """Mean, variance, skewness and kurtosis, then ASM, contrast, correlation and homogeneity by distance.

    The co-occurrence matrices are symmetric, with 256 levels. Their features are means over four directions.
    """
    levels = patch.astype(np.int32)
    deviation, variance = levels - levels.mean(), levels.var()
    standard = deviation / (np.sqrt(variance) or 1)
    features = [levels.mean(), variance, np.mean(standard**2 * standard), np.mean((standard**2) ** 2)]
    for distance in DISTANCES:
        slant = round(distance / 2**0.5)
        offsets = (0, distance), (slant, slant), (distance, 0), (slant, -slant)
        features.extend(np.mean([_haralick(levels, *offset) for offset in offsets], axis=0))
    return np.array(features)


def _haralick(levels: np.ndarray, down: int, across: int) -> tuple[float, ...]:
    """ASM, contrast, correlation and homogeneity at one offset.

    They come from the pairs of pixels themselves, since a patch fills little of a 256 × 256 matrix.
    """
    levels, across = levels[:, :: 1 if across >= 0 else -1], abs(across)
    first, second = levels[: -down or None, : -across or None].ravel(), levels[down:, across:].ravel()
    if not first.size:
        return 0.0, 0.0, 1.0, 0.0
    counts = np.unique(np.concatenate([256 * first + second, 256 * second + first]), return_counts=True)[1]
    squares = (first - second) ** 2
    contrast, variance = squares.mean(), np.concatenate([first, second]).var()
    correlation = 1 - contrast / (2 * variance) if variance else 1.0
    angular_second_moment = float(counts @ counts) / (2 * first.size) ** 2
    return angular_second_moment, contrast, correlation, np.mean(1 / (1 + squares))


def texture_classifiers(examples: int) -> dict[str, Estimator]:
    """Unfitted scikit-learn classifiers, for a training set of this size. The paper gives no settings."""
    require(
        "the texture baselines, which --no-baselines or baselines=False leaves out", sklearn="scikit-learn"
    )
    from sklearn import ensemble, neighbors, pipeline, preprocessing, tree

    # Ranks, since the features' scales and tails differ too much for a distance between them.
    scaler = preprocessing.QuantileTransformer(n_quantiles=min(examples, 200), random_state=0)
    return {
        "knn": pipeline.make_pipeline(scaler, neighbors.KNeighborsClassifier(min(examples, 45))),
        "random_forest": ensemble.RandomForestClassifier(min_samples_leaf=5, n_jobs=-1, random_state=0),
        "adaboost": ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=2), random_state=0),
    }
