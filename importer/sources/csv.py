import csv
import io
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TextIO

from .files import MAX_RECORD, File
from .grids import HEAD_ROWS, GridSource, clean_cell
from .source import Row, SourceError

_SEPARATORS = "\t,;|"
_DECLARED = re.compile(r'"?sep=(.)"?[\r\n]', re.I)


class CsvSource(GridSource):
    def __init__(self, file: File) -> None:
        self.name = file.name
        csv.field_size_limit(MAX_RECORD)
        with file.text() as stream:
            sample = stream.read(2**18)
        if "\0" in sample.partition("\n")[0]:
            raise SourceError(f"{self.name} is not text. Give CSV, JSON, xlsx or SQLite, or name its --encoding.")
        declared = _DECLARED.match(sample)
        self._skipped_lines = 1 if declared else 0
        self._separator = declared[1] if declared else max(_SEPARATORS, key=partial(_fit, sample))
        if not declared and not _fit(sample, self._separator)[0]:
            self._separator = ","
        self._is_line_ended = True
        super().__init__(file, file.notes)
        self.estimated_rows = max(file.estimate_lines() - 1, 0) or None

    def grid(self) -> Generator[Row]:
        with self.file.text() as stream:
            reader = csv.reader(self._lines(stream), delimiter=self._separator, skipinitialspace=True, strict=True)
            number = 1
            try:
                for cells in reader:
                    if number > self._skipped_lines:
                        yield Row(number, list(map(clean_cell, cells)))
                    number = reader.line_num + 1
            except csv.Error as error:
                raise SourceError(f"{self.name}, line {number}: {_explain(error)}") from None

    def _lines(self, stream: TextIO) -> Iterator[str]:
        while line := stream.readline(MAX_RECORD):
            if len(line) == MAX_RECORD:
                raise csv.Error("limit")
            self._is_line_ended = line[-1] in "\r\n"
            yield line

    def check_short(self, row: Row, is_first: bool) -> None:
        where = f"{self.name}, line {row.number}: it has {len(row.cells)} of {len(self.columns)} cells"
        if is_first and not self._is_line_ended:
            raise SourceError(f"{where} and no line end, so the file seems cut off. Export it again, or end the line.")
        if len(row.cells) == 1 and len(self.columns) > 3:
            raise SourceError(f"{where}. Remove it if it is no record, or quote a value that holds a line break.")


def _fit(sample: str, separator: str) -> tuple[float, int]:
    """The share of rows that the separator splits (rows of the usual width count twice), and the usual width."""
    widths: Counter[int] = Counter()
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        for cells in islice((row for row in reader if row), HEAD_ROWS):
            widths[len(cells)] += 1
    split = Counter({width: rows for width, rows in widths.items() if width > 1})
    if not split:
        return 0, 0
    width, rows = split.most_common(1)[0]
    return (split.total() + rows) / widths.total(), width


def _explain(error: csv.Error) -> str:
    if "limit" in str(error):
        return f"the record is longer than {MAX_RECORD // 2**20} MiB. Look for a quote that is never closed."
    if "end of data" in str(error):
        return "a quote is never closed, or the file is cut off. Close it, or export the file again."
    return 'a quoted value goes on after its closing quote. Inside quotes, write a quote as "".'
