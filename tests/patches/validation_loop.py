import torch
from toy import batches, model, train_on


def validate():
    scores = []
    for batch in batches():
        # The note's own lines must not move.
        note = """first
        second"""

        scores.append(model(batch).mean())
    return torch.stack(scores).mean().item(), note


train_on(next(batches()))
print(validate())
