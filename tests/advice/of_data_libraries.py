import tempfile

import datasets
import matplotlib.pyplot as plt
import numpy as np
import prometheus_client
import pyarrow
import pyarrow.parquet
from datasets import load_from_disk
from measure import reached, resident, saves
from pyarrow.parquet import ParquetFile

steps = range(10)


def in_arrow(function, cured):
    before = pyarrow.total_allocated_bytes()
    _result = function(cured)
    return pyarrow.total_allocated_bytes() - before


def table():
    return pyarrow.table({name: pyarrow.array(range(1_000_000)) for name in "abcdefgh"})


with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/table.parquet"
    pyarrow.parquet.write_table(table(), path, row_group_size=100_000)

    @saves(in_arrow)
    def some_columns(cured):
        return pyarrow.parquet.read_table(path, columns=["a"] if cured else None)

    @saves(in_arrow)
    def a_part_at_a_time(cured):
        return next(ParquetFile(path, pre_buffer=False).iter_batches()) if cured else ParquetFile(path).read()

    path = f"{folder}/dataset"

    @saves(in_arrow)
    def a_mapped_dataset(cured):
        dataset = datasets.Dataset(table())
        if cured:
            dataset.save_to_disk(path)
        return load_from_disk(path) if cured else dataset


@saves(reached)
def a_smaller_shuffle_buffer(cured):
    def examples():
        return ({"audio": np.random.default_rng().bytes(10_000)} for _ in range(2000))

    stream = iter(datasets.IterableDataset.from_generator(examples).shuffle(buffer_size=100 if cured else 1000))
    next(stream)
    return stream


@saves(resident)
def a_released_pool(cured):
    table()
    if cured:
        pyarrow.default_memory_pool().release_unused()


for forget in [lambda metric, label: metric.remove(label), lambda metric, label: metric.clear()]:

    @saves(reached)
    def dropped_series(cured, forget=forget):
        metric = prometheus_client.Histogram("latency", "", ["url"], registry=None)
        for label in map(str, range(500)):
            metric.labels(label).observe(1)
            if cured:
                forget(metric, label)
        return metric


def figures():
    kept = [plt.figure(number) for number in plt.get_fignums()]
    plt.close("all")
    return kept


@saves(reached)
def closed_figures(cured):
    for _ in steps:
        fig = plt.figure()
        plt.imshow(np.ones((512, 512)))
        if cured:
            plt.close(fig)
    return figures()


for clear in [lambda ax: ax.clear(), lambda ax: plt.clf()]:

    @saves(reached)
    def cleared_axes(cured, clear=clear):
        for _ in steps:
            if cured:
                clear(plt.gca())
            plt.imshow(np.ones((512, 512)))
        return figures()
