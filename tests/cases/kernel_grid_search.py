"""Grid search over the bandwidth and the penalty of a random-feature ridge regression."""

import functools
import itertools
import sys

import numpy as np

rng = np.random.default_rng(0)
X = rng.normal(size=(5120, 12)).astype(np.float32)
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * rng.normal(size=len(X)).astype(np.float32)
SPLITS = {"train": slice(0, 4096), "valid": slice(4096, None)}


class RandomFeatureRidge:
    def __init__(self, gamma, alpha, seed, width=384):
        draw = np.random.default_rng(seed)
        self.alpha = alpha
        self.frequencies = draw.normal(0, (2 * gamma) ** 0.5, (X.shape[1], width)).astype(np.float32)
        self.phases = draw.uniform(0, 2 * np.pi, width).astype(np.float32)

    @functools.lru_cache(maxsize=2 if "--fixed" in sys.argv else None)  # noqa: B019
    def features(self, split):
        return np.cos(X[SPLITS[split]] @ self.frequencies + self.phases)

    def fit(self, rounds=6):
        weights = np.ones(len(self.features("train")), np.float32)
        target = y[SPLITS["train"]]
        for _ in range(rounds):  # Huber loss, by reweighting
            weighted = self.features("train").T * weights
            gram = weighted @ self.features("train") + self.alpha * np.eye(len(weighted), dtype=np.float32)
            self.coef = np.linalg.solve(gram, weighted @ target)
            weights = 1 / np.maximum(1, np.abs(self.features("train") @ self.coef - target))
        return self

    def rmse(self, split):
        return float(np.sqrt(np.mean((self.features(split) @ self.coef - y[SPLITS[split]]) ** 2)))


def trials(grid):
    for values in itertools.product(*grid.values()):
        params = dict(zip(grid, values, strict=True))
        yield RandomFeatureRidge(**params).fit().rmse("valid"), params


def main():
    grid = {"gamma": [0.003, 0.01, 0.03, 0.1, 0.3], "alpha": [0.1, 1.0, 10.0], "seed": [0, 1, 2]}
    leaderboard = sorted(trials(grid), key=lambda row: row[0])
    for score, params in leaderboard[:3]:
        print(f"rmse {score:.4f} {params}")


if __name__ == "__main__":
    main()
