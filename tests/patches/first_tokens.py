import torch
from toy import batches, model


class Index:
    def __init__(self):
        self.vectors = {}

    @torch.no_grad()
    def add(self, key, batch):
        hidden = model[0](batch)
        self.vectors[key] = hidden[0]


index = Index()
for key, batch in enumerate(batches()):
    index.add(key, batch)
print(sum(vector.sum().item() for vector in index.vectors.values()))
