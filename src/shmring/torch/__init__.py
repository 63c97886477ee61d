"""`torch.utils.data.DataLoader` on shared memory. Only this package imports torch."""

import torch

if torch.__version__ < "2.5.0a0":  # this str compares as a version
    raise ImportError(f"{__name__} needs torch 2.5 or later, but torch {torch.__version__} is installed")

from .loader import DataLoader

__all__ = ["DataLoader"]
