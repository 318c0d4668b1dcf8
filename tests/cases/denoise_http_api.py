"""An HTTP API that denoises scanned pages, with a smoke test that uploads three batches of them."""

import json
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch
import torch.nn.functional as F

FIXED = "--fixed" in sys.argv


def denoise(body, side):
    page = torch.from_numpy(np.frombuffer(body, np.uint8).astype(np.float32)).view(1, 1, side, side)
    smooth = F.avg_pool2d(page, 3, stride=1, padding=1)
    if page.std() < 20:
        raise ValueError("page looks blank")
    return {"noise": (page - smooth).abs().mean().item()}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            status, reply = 200, denoise(body, int(self.headers["X-Side"]))
        except ValueError as error:
            self.server.rejected.append({"path": self.path, "reason": str(error) if FIXED else error})
            status, reply = 422, {"error": str(error)}
        payload = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *args):
        pass


def upload(port, name, page):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", f"/pages/{name}", page.tobytes(), {"X-Side": str(len(page))})
    reply = json.load(connection.getresponse())
    connection.close()
    return reply


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.rejected = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    rng = np.random.default_rng(0)
    for box in range(3):
        for number in range(120):
            darkest = 235 if number % 3 == 2 else 0
            upload(server.server_port, f"{box}-{number}", rng.integers(darkest, 256, (512, 512), dtype=np.uint8))
        print(f"box {box} done, {len(server.rejected)} pages rejected so far")
        time.sleep(0.7)
    server.shutdown()
    server.server_close()


if __name__ == "__main__":
    main()
