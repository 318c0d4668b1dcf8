from collections import defaultdict

_series = defaultdict(list)


def log(name, value):
    _series[name].append(value)


def latest(name):
    return _series[name][-1].item()
