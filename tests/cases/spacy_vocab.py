"""A long-running spaCy pipeline interns every new token in its vocabulary for good."""

import contextlib
import random
import sys

import spacy
import torch
from torch import nn

FIXED = "--fixed" in sys.argv
nlp = spacy.blank("en")
bag, head = nn.EmbeddingBag(2**15, 128), nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 4))
COMMON = ["the", "order", "from", "user", "was", "sent", "to", "and", "failed", "with", "code"]


def message():
    return " ".join(f"{random.choice(COMMON)} ref{random.getrandbits(48):x}" for _ in range(40))


def route(text):
    with nlp.memory_zone() if FIXED else contextlib.nullcontext():
        ids = [token.lower % 2**15 for token in nlp(text)]
    with torch.no_grad():
        return head(bag(torch.tensor([ids]))).argmax().item()


for _ in range(6500):
    route(message())
