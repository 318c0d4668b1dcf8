"""A line-based elevation service that renders terrain tiles on demand and caches them within a byte budget."""

import random
import socket
import socketserver
import threading
import time
from collections import OrderedDict

import numpy as np


def render(column, row, size=512):
    x = np.linspace(column, column + 1, size, dtype=np.float32)[None, :]
    y = np.linspace(row, row + 1, size, dtype=np.float32)[:, None]
    return sum(np.sin(x * 2**octave + np.cos(y * 2**octave)) * 400 / 2**octave for octave in range(6))


class TileCache:
    def __init__(self, budget):
        self.budget, self.used, self.hits = budget, 0, 0
        self.tiles, self.lock = OrderedDict(), threading.Lock()

    def get(self, key):
        with self.lock:
            if key in self.tiles:
                self.hits += 1
                self.tiles.move_to_end(key)
                return self.tiles[key]
            tile = self.tiles[key] = render(*key)
            self.used += tile.nbytes
            while self.used > self.budget:
                self.used -= self.tiles.popitem(last=False)[1].nbytes
            return tile


class Elevation(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            x, y = map(float, line.split())
            tile = cache.get((int(x), int(y)))
            self.wfile.write(b"%.1f\n" % tile[int(y % 1 * len(tile)), int(x % 1 * len(tile))])


def survey(address, points):
    with socket.create_connection(address) as connection, connection.makefile("rb") as replies:
        for _ in range(points):
            connection.sendall(f"{abs(random.gauss(30, 5))} {abs(random.gauss(30, 5))}\n".encode())
            yield float(replies.readline())
            time.sleep(0.003)


random.seed(1)
cache = TileCache(budget=224 * 2**20)
with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Elevation) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for points in (150, 500, 300):
        print(f"highest of {points} points: {max(survey(server.server_address, points))} m")
        time.sleep(0.5)
    server.shutdown()
print(f"{cache.hits} cache hits, {len(cache.tiles)} tiles cached")
