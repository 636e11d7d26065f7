"""Arrow tables as bytes, and as parcels: such bytes in a binary column."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from streamlabel.files.ordering import in_chunks

#: Spark buffers 10,000 parcels at a time, whatever their size.
PARCEL_ROWS = 512
CHUNK_ROWS = 100_000


def pack(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack(parcel: bytes) -> pa.Table:
    return pa.ipc.open_stream(parcel).read_all()


def unpack_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    packed = (parcel for batch in batches for parcel in batch["parcel"].to_pylist())
    for rows in in_chunks(map(unpack, packed), CHUNK_ROWS):
        yield from rows.combine_chunks().to_batches()


def as_parcels(table: pa.Table) -> list[bytes]:
    return [pack(table[at : at + PARCEL_ROWS]) for at in range(0, len(table), PARCEL_ROWS)]
