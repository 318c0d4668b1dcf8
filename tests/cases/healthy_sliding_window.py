"""The latest fifteen items are kept. In the recording, a walk came between making an item and storing it."""

import time

kept = []
for _ in range(50):
    item = b"1" * (6 << 20)
    time.sleep(0.03)
    kept.append(item)
    del kept[:-15]
    time.sleep(0.03)
