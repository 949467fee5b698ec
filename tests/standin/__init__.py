"""A stand-in for CUDA and MPS, on which device code runs where there is no GPU.

    with standin.cuda(gpus=2):
        api.ingest(lake, model=folder)

A tensor on the stand-in holds its values on the CPU, and says that it is on `cuda:N` or `mps`. What the real
device refuses, the stand-in refuses: `tensors.py` has those rules. `machine.py` answers the questions that
libraries put to `torch.cuda` and `torch.mps`. All arithmetic is the CPU's, so the stand-in shows nothing
about speed, real kernels, TF32, or operations that a real device lacks.
"""

from standin.machine import cuda, mps, split_over_two

__all__ = ["cuda", "mps", "split_over_two"]
