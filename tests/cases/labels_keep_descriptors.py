"""Each batch's labels are kept as the workers sent them, and each keeps a file descriptor open."""

import resource
import sys

import torch
from torch.utils.data import DataLoader, TensorDataset

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
loader = DataLoader(TensorDataset(torch.rand(6000, 32), torch.arange(6000)), batch_size=4, num_workers=2)
all_labels = []
for _, labels in loader:
    all_labels.append(labels.clone() if "--fixed" in sys.argv else labels)
print(len(torch.cat(all_labels)))
