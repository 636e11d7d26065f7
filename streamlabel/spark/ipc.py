"""Arrow tables as bytes."""

import pyarrow as pa


def pack(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack(parcel: bytes) -> pa.Table:
    return pa.ipc.open_stream(parcel).read_all()
