"""`torch.utils.data.DataLoader` on shared memory. Only this package imports torch."""

from .loader import DataLoader

__all__ = ["DataLoader"]
