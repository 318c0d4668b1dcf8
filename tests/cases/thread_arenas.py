"""Threads take turns at a large job, and each keeps the heap that it used."""

import threading
import time

turn, results = threading.Lock(), []


def work():
    with turn:
        rows = []
        for index in range(1500):
            rows.append(b"1" * 40_000)
            if index % 100 == 99:
                results.append(b"2" * (600 + index))
        del rows
    time.sleep(3)


threads = [threading.Thread(target=work) for _ in range(8)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
