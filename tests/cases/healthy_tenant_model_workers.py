"""Worker threads answer scoring requests from a queue, loading each tenant's model the first time it is needed."""

import queue
import random
import threading
import time
from collections import Counter

import torch
from torch import nn

TENANTS = [f"shop-{number:02d}" for number in range(18)]
VOCABULARY = 32_768


class ModelStore:
    def __init__(self):
        self._models, self._lock = {}, threading.Lock()

    def __getitem__(self, tenant):
        with self._lock:
            if tenant not in self._models:
                self._models[tenant] = nn.Sequential(nn.EmbeddingBag(VOCABULARY, 128), nn.Linear(128, 3)).eval()
            return self._models[tenant]


class Worker(threading.Thread):
    def __init__(self, inbox, store):
        super().__init__(daemon=True)
        self.inbox, self.store = inbox, store

    def run(self):
        for tenant, tokens, callback in iter(self.inbox.get, None):
            with torch.no_grad():
                callback(self.store[tenant](tokens).argmax(1).tolist())


def main():
    random.seed(0)
    inbox, store, lock, sentiment = queue.Queue(maxsize=32), ModelStore(), threading.Lock(), Counter()

    def record(labels):
        with lock:
            sentiment.update(("negative", "neutral", "positive")[label] for label in labels)

    workers = [Worker(inbox, store) for _ in range(2)]
    for worker in workers:
        worker.start()
    popularity = [1 / (rank + 1) ** 1.3 for rank in range(len(TENANTS))]
    for tenant in random.choices(TENANTS, popularity, k=900):
        inbox.put((tenant, torch.randint(VOCABULARY, (16, 64)), record))
        time.sleep(random.expovariate(1 / 0.005))
    for _ in workers:
        inbox.put(None)
    for worker in workers:
        worker.join()
    print(dict(sentiment))


if __name__ == "__main__":
    main()
