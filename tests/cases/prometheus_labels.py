"""A histogram is labelled with each request's URL, so every request makes a time series."""

import sys

from prometheus_client import Histogram

latency = Histogram("latency_seconds", "How long a request took", ["path"])


def handle(user):
    path = "/users/{id}" if "--fixed" in sys.argv else f"/users/{user}"
    latency.labels(path=path).observe(0.1)


for user in range(40_000):
    handle(user)
