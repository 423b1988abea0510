"""Messages between two processes, over a pair of pipes."""

from typing import IO

from sweep.execution.messages import Message, decode


class Channel:
    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self.reader = reader
        self.writer = writer

    def send(self, message: Message) -> None:
        self.writer.write(message.encode())
        self.writer.flush()

    def receive(self) -> Message | None:
        """The next whole message, or None once the other side has gone."""
        return next(filter(None, map(decode, self.reader)), None)
