"""Cross-validate three multi-label taggers, then choose blend weights on their out-of-fold predictions."""

import itertools

import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset
from tqdm import tqdm

ROWS, FEATURES, TAGS, FOLDS = 12_000, 48, 1536, 4
CONFIGS = {"narrow": (16, 2e-2), "medium": (32, 1e-2), "wide": (64, 1e-2)}

torch.manual_seed(0)
inputs, mixing = torch.randn(ROWS, FEATURES), torch.randn(FEATURES, TAGS)
tags = torch.cat([chunk @ mixing > 8 for chunk in inputs.split(500)])
dataset = TensorDataset(inputs, tags)
folds = torch.randperm(ROWS).chunk(FOLDS)


def fit(rows, hidden, lr):
    model = nn.Sequential(nn.Linear(FEATURES, hidden), nn.GELU(), nn.Linear(hidden, TAGS))
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    for x, y in DataLoader(Subset(dataset, rows.tolist()), batch_size=128, shuffle=True):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(x), y.float()).backward()
        optimizer.step()
    return model.eval()


def brier(weights):
    total = 0.0
    for fold, rows in enumerate(folds):
        blend = torch.zeros(len(rows), TAGS)
        for name, weight in zip(CONFIGS, weights, strict=True):
            blend.add_(out_of_fold[name, fold], alpha=weight)
        total += blend.sub_(tags[rows].float()).square_().mean().item()
    return total / FOLDS


out_of_fold = {}
for name, fold in tqdm(list(itertools.product(CONFIGS, range(FOLDS))), mininterval=1):
    model = fit(torch.cat(folds[:fold] + folds[fold + 1 :]), *CONFIGS[name])
    with torch.inference_mode():
        out_of_fold[name, fold] = model(inputs[folds[fold]]).sigmoid_()

candidates = [(a / 2, b / 2, (2 - a - b) / 2) for a in range(3) for b in range(3 - a)]
score, weights = min((brier(weights), weights) for weights in candidates)
print(f"best blend {dict(zip(CONFIGS, weights, strict=True))}, Brier score {score:.4f}")
