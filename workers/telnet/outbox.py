"""What is still to be written to the device. It is committed before it is written, so it is written exactly once."""

from collections.abc import Sequence

from msgspec import Struct

from keepline.workers.telnet.wire import IAC


class Parcel(Struct, array_like=True):
    data: bytes
    paced: bool = False
    request: int | None = None  # the send that may withdraw it
    secret: int | None = None  # the number of a secret that goes before `data`, and stays out of the shared memory

    def on_the_wire(self, secrets: Sequence[bytes]) -> bytes:
        return self.data if self.secret is None else secrets[self.secret] + self.data


class Outbox(Struct, array_like=True):
    parcels: list[Parcel] = []
    position: int = 0  # how many bytes of the connection came before the first parcel
    offset: int = 0  # how many of the first parcel's are written

    @property
    def size(self) -> int:
        return sum(len(parcel.data) + 16 for parcel in self.parcels)

    def next_bytes(self, secrets: Sequence[bytes]) -> bytes:
        return self.parcels[0].on_the_wire(secrets)[self.offset :]

    def advance(self, written: int, secrets: Sequence[bytes]) -> None:
        self.offset += written
        while self.parcels and self.offset >= (length := len(self.parcels[0].on_the_wire(secrets))):
            del self.parcels[0]
            self.position += length
            self.offset -= length

    def holds(self, request: int) -> bool:
        return any(parcel.request == request for parcel in self.parcels)

    def withdraw(self, request: int) -> int:
        """Takes back what a send has not yet written, and says how many bytes that was."""
        before = sum(len(parcel.data) for parcel in self.parcels)
        if self.offset and (first := self.parcels[0]).request == request:
            # A lone IAC would turn the next byte into a command.
            half_a_pair = first.data.count(IAC, 0, self.offset) % 2
            self.parcels[0] = Parcel(first.data[: self.offset + half_a_pair])
        self.parcels = [parcel for parcel in self.parcels if parcel.request != request]
        return before - sum(len(parcel.data) for parcel in self.parcels)
