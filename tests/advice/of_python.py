import collections
import ctypes
import functools
import gc
import itertools
import logging.handlers
import queue
import threading
import time
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor, as_completed

from measure import peak, reached, resident, saves

N = 4
items = range(40)


def work(item):
    return bytes([1]) * (1 << 20)


def fail(item):
    data = work(item)
    raise ValueError(len(data))


@saves(reached)
def a_bounded_cache(cured):
    cached = (functools.lru_cache(maxsize=8) if cured else functools.cache)(work)
    list(map(cached, items))
    return cached


@saves(reached)
def a_cleared_cache(cured):
    cached = functools.lru_cache(maxsize=N)(work)
    list(map(cached, items))
    if cured:
        cached.cache_clear()
    return cached


@saves(reached)
def a_deque(cured):
    kept = collections.deque(maxlen=N) if cured else []
    kept.extend(map(work, items))
    return kept


@saves(peak)
def starting_over(cured):
    class Loader:
        def __iter__(self):
            return map(work, items)

    def again(loader):
        while True:
            yield from loader

    for _ in itertools.islice((again if cured else itertools.cycle)(Loader()), 50):
        pass


@saves(peak)
def a_bounded_queue(cured):
    waiting = queue.Queue(maxsize=N) if cured else queue.Queue()
    threading.Thread(target=lambda: [waiting.put(work(item)) for item in items]).start()
    for _ in items:
        waiting.get()
        time.sleep(0.02)


@saves(peak)
def no_list_of_futures(cured):
    def slowly(item):
        time.sleep(0.01)
        return bytes([1]) * (1 << 20)

    work = slowly
    with ThreadPoolExecutor(1) as pool:
        if cured:
            for future in as_completed(pool.submit(work, item) for item in items):
                future.result()
        else:
            futures = [pool.submit(work, item) for item in items]
            for future in as_completed(futures):
                future.result()


@saves(reached)
def the_text_of_a_failed_future(cured):
    with ThreadPoolExecutor(1) as pool:
        futures = (pool.submit(fail, item) for item in items)
        return [repr(future.exception()) if cured else future for future in futures]


def errors_kept_as(keep):
    kept = []
    for item in items:
        try:
            fail(item)
        except ValueError as error:
            kept.append(keep(error))
    return kept


@saves(reached)
def the_text_of_an_error(cured):
    return errors_kept_as(lambda error: str(error) if cured else error)


@saves(reached)
def cleared_frames(cured):
    return errors_kept_as(lambda error: (error, cured and traceback.clear_frames(error.__traceback__)))


@saves(reached)
def a_log_record_with_text(cured):
    logger, handler = logging.Logger("advice"), logging.handlers.BufferingHandler(1000)
    logger.addHandler(handler)
    errors_kept_as(lambda error: logger.error(traceback.format_exc()) if cured else logger.exception("failed"))
    return handler.buffer


class Job:
    def __init__(self, is_weak):
        self.data, method = work(0), self.finish
        self.on_done = weakref.WeakMethod(method) if is_weak else method

    def finish(self):
        pass


@saves(resident)
def a_weak_method(cured):
    for _ in items:
        Job(is_weak=cured)


@saves(resident)
def collecting(cured):
    for _ in items:
        Job(is_weak=False)
        if cured:
            gc.collect()


@saves(resident)
def trimming(cured):
    survivors = [bytes([1]) * 20_000 for _ in range(5000)][::50]
    if cured:
        ctypes.CDLL(None).malloc_trim(0)
    return survivors
