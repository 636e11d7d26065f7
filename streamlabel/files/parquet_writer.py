"""Writes Parquet in chunks. Stamps are in microseconds, since Spark refuses finer ones."""

import base64
import shutil
import tempfile
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from streamlabel.errors import InputError
from streamlabel.files import twins


class ParquetOutput:
    """If any stamp is finer than a microsecond, every column of such stamps gets a twin.

    The `file` must be open for reading too: a late chunk may have the first such stamp.
    """

    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        self._file = file
        self._schema = schema
        self._stamps = twins.fine_stamps(schema)
        self._has_twins = False
        self._rounded = pa.schema(
            f.with_type(pa.timestamp("us", f.type.tz)) if f.name in self._stamps else f
            for f in schema
        )
        self._writer = self._begin(self._rounded)

    def write(self, table: pa.Table) -> None:
        table = table.cast(self._schema)
        if not self._has_twins:
            try:
                rounded = table.cast(self._rounded)
            except pa.ArrowInvalid:  # it would lose nanoseconds
                self._add_twins()
            else:
                self._writer.write_table(rounded)
                return
        self._writer.write_table(twins.with_twins(table, self._stamps))

    def close(self) -> None:
        self._writer.close()

    def _add_twins(self) -> None:
        """Begins the file again, with the chunks that it has."""
        for name in self._stamps:
            if twins.twin_of(name) in self._schema.names:
                raise InputError(
                    f"the column {twins.twin_of(name)!r} is needed for the nanoseconds of "
                    f"{name!r}: rename it, or write CSV"
                )
        self._writer.close()
        self._has_twins = True
        with tempfile.TemporaryFile() as copy:
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy)
            self._file.seek(0)
            self._file.truncate()
            empty = twins.with_twins(self._schema.empty_table(), self._stamps)
            self._writer = self._begin(empty.schema)
            with pq.ParquetFile(copy) as earlier:
                for group in range(earlier.num_row_groups):
                    self.write(earlier.read_row_group(group))

    def _begin(self, schema: pa.Schema) -> pq.ParquetWriter:
        # Looking for repeats among prices and stamps takes longer than it saves.
        floats = {f.name for f in schema if f.type == pa.float64()}
        varied = {*floats, *self._stamps, *twins.twinned(schema).values()}
        writer = pq.ParquetWriter(
            self._file,
            schema,
            use_dictionary=[name for name in schema.names if name not in varied],
            compression={name: "none" if name in floats else "snappy" for name in schema.names},
            write_statistics=[name for name in schema.names if name not in floats],
            store_schema=False,
        )
        # Dictionaries are quicker to write, but readers are to see plain text.
        plain = pa.schema(
            f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in schema
        )
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(plain.serialize())})
        return writer
