import asyncio

from toy import batches, model

answers = {}


async def score(batch):
    await asyncio.sleep(0.005)
    return model(batch).mean()


async def serve():
    for request, batch in enumerate(batches()):
        answers[request] = await score(batch)


asyncio.run(serve())
print(answers[3].item())
