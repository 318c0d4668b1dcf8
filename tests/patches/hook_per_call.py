import torch
from toy import batches, model


@torch.no_grad()
def features(batch):
    seen = {}

    def keep(module, inputs, output):
        seen["hidden"] = output.clone()

    model[1].register_forward_hook(keep)
    model(batch)
    return seen["hidden"].mean().item()


print(sum(features(batch) for batch in batches(60)))
