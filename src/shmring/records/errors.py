"""What reading records can raise."""


class RecordError(ValueError):
    """A record is damaged, cut short, too long or in another format.

    Attributes:
        reason: What is wrong.
        source: The path, or the file object's name.
        offset: The byte at which the record starts; for gzip, in the decompressed data.
        record_number: The record's place in its source, counting from 1.
    """

    def __init__(self, reason: str, source: str, offset: int, record_number: int) -> None:
        super().__init__(reason, source, offset, record_number)
        self.reason = reason
        self.source = source
        self.offset = offset
        self.record_number = record_number

    def __str__(self) -> str:
        return f"{self.source}: record {self.record_number} at byte {self.offset}: {self.reason}"


class PipeModeDatasetException(Exception):
    """A Pipe Mode channel is configured wrongly, or its next FIFO never appeared."""
