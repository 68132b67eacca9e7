"""Flight SQL through Arrow's C++ client, which costs far less for each call than ADBC's driver."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import flight

QUERY_TYPE = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery"


@contextmanager
def arrow_flight_client(uri: str) -> Iterator[Callable[[str], pa.Table]]:
    with flight.connect(uri) as client:

        def execute(sql: str) -> pa.Table:
            command = _field(1, QUERY_TYPE) + _field(2, _field(1, sql.encode()))
            info = client.get_flight_info(flight.FlightDescriptor.for_command(command))
            return client.do_get(info.endpoints[0].ticket).read_all()

        yield execute


def _field(number: int, value: bytes) -> bytes:
    """A length-delimited protobuf field. pyarrow does not have Flight SQL's messages."""
    header, length = [number << 3 | 2], len(value)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + value
