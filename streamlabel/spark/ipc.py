"""Arrow tables as bytes, and as parcels: such bytes in a binary column."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

#: Spark buffers 10,000 parcels at a time, whatever their size.
PARCEL_ROWS = 512
_CHUNK_ROWS = 100_000


def pack(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack(parcel: bytes) -> pa.Table:
    return pa.ipc.open_stream(parcel).read_all()


def unpack_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    packed = (parcel for batch in batches for parcel in batch["parcel"].to_pylist())
    for rows in joined(map(unpack, packed)):
        yield from rows.to_batches()


def as_parcels(table: pa.Table) -> list[bytes]:
    return [pack(table[at : at + PARCEL_ROWS]) for at in range(0, len(table), PARCEL_ROWS)]


def joined(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows in larger tables."""
    pending = []
    size = 0
    for table in filter(len, tables):
        pending.append(table)
        size += len(table)
        if size >= _CHUNK_ROWS:
            yield pa.concat_tables(pending).combine_chunks()
            pending = []
            size = 0
    if pending:
        yield pa.concat_tables(pending).combine_chunks()
