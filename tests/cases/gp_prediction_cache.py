"""Each Gaussian process keeps memory after it predicts; del, gc and empty_cache do nothing."""

import gc
import sys
import time

import gpytorch
import torch

FIXED = "--fixed" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Surrogate(gpytorch.models.ExactGP):
    def __init__(self, inputs, targets):
        super().__init__(inputs, targets, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, inputs):
        return gpytorch.distributions.MultivariateNormal(self.mean(inputs), self.kernel(inputs))


inputs, queries = torch.randn(2000, 9, device=DEVICE), torch.randn(20, 9, device=DEVICE)
surrogates = [Surrogate(inputs, torch.randn(2000, device=DEVICE)).to(DEVICE).eval() for _ in range(24)]
with torch.no_grad():
    for surrogate in surrogates:
        prediction = surrogate.likelihood(surrogate(queries))
        prediction.mean.cpu(), prediction.stddev.cpu()
        del prediction
        if FIXED:
            surrogate.train()
        gc.collect()
        torch.cuda.empty_cache()
        time.sleep(0.05)
for surrogate in surrogates:
    surrogate.cpu()
