"""Each new length makes two cuFFT plans, for which the driver takes much RAM as well."""

import sys

import torch

for length in range(200_000, 240_000, 137):
    size = 1 << (2 * length).bit_length() if "--fixed" in sys.argv else 2 * length + 1
    spectrum = torch.fft.rfft(torch.randn(8, length, device="cuda"), size)
    torch.fft.irfft(spectrum * spectrum.conj(), size)[:, 0].mean().item()
