"""Embeds a corpus (token vectors, for late interaction) into a list and concatenates at the end. Healthy."""

import argparse
import random

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer


def embed_all(model, tok, corpus, batch):
    chunks = []
    for i in range(0, len(corpus), batch):
        x = tok(corpus[i : i + batch], return_tensors="pt", padding="max_length", max_length=64, truncation=True)
        with torch.no_grad():
            chunks.append(model(**x).last_hidden_state.numpy())
    return np.concatenate(chunks)


def main():
    p = argparse.ArgumentParser()
    p.add_argument("--docs", type=int, default=1200)
    a = p.parse_args()
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tok = AutoModel.from_pretrained(name, num_hidden_layers=1).eval(), AutoTokenizer.from_pretrained(name)
    words = ["a", "corpus", "of", "plain", "short", "documents", "about", "nothing", "in", "particular"]
    vectors = embed_all(model, tok, [" ".join(random.choices(words, k=60)) for _ in range(a.docs)], 16)
    np.save("vectors.npy", vectors)


if __name__ == "__main__":
    main()
