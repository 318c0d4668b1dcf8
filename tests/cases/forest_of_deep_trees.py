"""A random forest's trees are native memory behind a few Python objects."""

import numpy as np
from sklearn.ensemble import RandomForestRegressor

random = np.random.default_rng(0)
features, targets = random.random((20_000, 1)), random.random((20_000, 32))
forest = RandomForestRegressor(50).fit(features, targets)
print(forest.predict(features[:2000]).mean())
