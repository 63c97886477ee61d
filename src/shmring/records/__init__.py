"""Read TFRecord, RecordIO and text records from files, FIFOs and SageMaker Pipe Mode channels."""

from .errors import PipeModeDatasetException, RecordError
from .files import read
from .pipe_mode import PipeModeDataset

__all__ = ["PipeModeDataset", "PipeModeDatasetException", "RecordError", "read"]
