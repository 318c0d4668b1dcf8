"""An asyncio ranking service that mirrors its traffic to a candidate model and reports how often they agree."""

import asyncio
import struct
import sys

import numpy as np

ITEMS, DIM = 512, 256


class Gateway:
    def __init__(self, mirror_limit):
        rng = np.random.default_rng(0)
        self.live = rng.standard_normal(DIM, dtype=np.float32)
        self.candidate = self.live + 0.3 * rng.standard_normal(DIM, dtype=np.float32)
        self.mirror = asyncio.Queue(mirror_limit)
        self.agreed = self.compared = 0

    async def serve(self, reader, writer):
        try:
            while True:
                items = np.frombuffer(await reader.readexactly(ITEMS * DIM * 4), np.float32).reshape(ITEMS, DIM)
                top = int((items @ self.live).argmax())
                await self.mirror.put((items, top))
                writer.write(struct.pack("!I", top))
                await writer.drain()
        except asyncio.IncompleteReadError:
            writer.close()

    async def shadow(self):
        while True:
            items, top = await self.mirror.get()
            await asyncio.sleep(0.007)  # the candidate's rate limit
            self.agreed += int((items @ self.candidate).argmax()) == top
            self.compared += 1
            self.mirror.task_done()


async def client(port, seed, requests=220):
    rng = np.random.default_rng(seed)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for _ in range(requests):
        writer.write(rng.random((ITEMS, DIM), dtype=np.float32).tobytes())
        await writer.drain()
        await reader.readexactly(4)
        await asyncio.sleep(0.005)
    writer.close()
    await writer.wait_closed()


async def main():
    gateway = Gateway(mirror_limit=16 if "--fixed" in sys.argv else 0)
    shadow = asyncio.create_task(gateway.shadow())
    async with await asyncio.start_server(gateway.serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        await asyncio.gather(*(client(port, seed) for seed in range(4)))
        await gateway.mirror.join()
    shadow.cancel()
    print(f"the models agreed on {gateway.agreed} of {gateway.compared} requests")


if __name__ == "__main__":
    asyncio.run(main())
