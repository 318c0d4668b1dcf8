"""Out of memory on one long prompt, under no_grad, as grouped heads and a mask leave only the math kernel."""

import sys

import torch
from torch import nn

torch.cuda.set_per_process_memory_fraction(8 * 2**30 / torch.cuda.mem_get_info()[1])
FIXED = "--fixed" in sys.argv


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.kv = nn.Linear(2048, 2048), nn.Linear(2048, 1024)
        self.mlp = nn.Sequential(nn.RMSNorm(2048), nn.Linear(2048, 6144), nn.SiLU(), nn.Linear(6144, 2048))

    def forward(self, x, mask):
        q = self.q(x).unflatten(-1, (16, -1)).transpose(1, 2)
        k, v = self.kv(x).unflatten(-1, (2, 4, -1)).permute(2, 0, 3, 1, 4)
        if FIXED:
            k, v = (each.repeat_interleave(4, 1) for each in (k, v))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, enable_gqa=not FIXED)
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.mlp(x)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.layers = nn.Embedding(32000, 2048), nn.ModuleList(Layer() for _ in range(6))

    def forward(self, tokens):
        mask = torch.full((tokens.shape[1],) * 2, float("-inf"), device="cuda").triu_(1)
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, mask)
        return x.mean(1)


with torch.device("cuda"):
    encoder = Encoder().eval()
with torch.no_grad():
    for length in [256, 1024, 512, 2048] * 8 + [9600]:
        encoder(torch.randint(0, 32000, (1, length), device="cuda")).cpu()
