"""Threads take turns at a large job, and each keeps the heap that it used."""

import threading
import time

turn, results, size = threading.Lock(), [], 40_000


def work():
    with turn:
        rows = [b"1" * size for _ in range(1500)]
        results.append(b"2" * size)
        del rows
    time.sleep(3)


threads = [threading.Thread(target=work) for _ in range(8)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
