"""Manifests of recordings: a table with a `path` column, or a directory."""

import csv
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from melwire.audio.discovery import find_audio_files
from melwire.errors import UsageError

MANIFEST_SUFFIXES = frozenset({".tsv", ".csv", ".txt"})
SEPARATORS = "\t,;|"
QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


@dataclass(frozen=True)
class Recording:
    path: Path
    text: str = ""
    speaker: str = ""
    language: str = ""
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)  # its whole row, by lower-case name


def read_manifest(source: Path, *, required_columns: tuple[str, ...] = ()) -> list[Recording]:
    """Read a manifest, whose paths are relative to its directory. Each of `required_columns` must have values."""
    if source.is_dir() and not required_columns:
        recordings = [Recording(path) for path in find_audio_files(source)]
    else:
        recordings = [
            Recording(
                source.parent / row["path"], row.get("text", ""), row.get("speaker", ""), row.get("language", ""), row
            )
            for row in _parse_rows(source, required_columns)
        ]
    if not recordings:
        raise UsageError(f"{source} names no recordings")
    for name in required_columns:
        if not any(recording.columns[name] for recording in recordings):
            raise UsageError(f"{source}: the column {name!r} is empty")
    return recordings


def _parse_rows(source: Path, required_columns: tuple[str, ...]) -> Iterator[dict[str, str]]:
    (_, names), *lines = _read_table(source)
    header = [name.lower() for name in names]
    for name in ("path", *required_columns):
        if name not in header:
            raise UsageError(f"{source} has no column called {name!r}, only {', '.join(map(repr, header))}")
    for name in filter(None, header):
        if header.count(name) > 1:
            raise UsageError(f"{source} has more than one column called {name!r}")
    for line_number, cells in lines:
        if [cell.lower() for cell in cells] == header:
            continue  # concatenated manifests
        if any(cell for index, cell in enumerate(cells) if index >= len(header) or (index and not any(header[index:]))):
            raise UsageError(
                f"{source}, line {line_number}: more cells than columns; is a separator in a cell not quoted?"
            )
        row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
        row["path"] = row["path"].replace("\\", "/")
        if not os.path.isfile(source.parent / row["path"]):  # noqa: PTH113  (Path raises if a name is too long)
            raise UsageError(f"{source}, line {line_number}: {_describe_missing_file(row['path'])}")
        yield row


def _describe_missing_file(path: str) -> str:
    if path.count('"') % 2:
        return f"{path!r} looks like the end of a cell that holds a line break: save the manifest with commas"
    return f"there is no file {path!r}" if path else "the path is empty"


def _read_table(source: Path) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, from the header on, each with its line number."""
    try:
        lines = source.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise UsageError(f"cannot read the manifest {source}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{source} is not UTF-8 text: save the manifest as CSV in UTF-8") from error
    header_index = next((index for index, line in enumerate(lines) if _is_header(line)), None)
    if header_index is None:
        raise UsageError(f"{source}: no line names the columns, with one called 'path'")
    separator = max(SEPARATORS, key=lines[header_index].count)
    # Corpora write tabs with no quoting, so there a quotation mark is a part of the text.
    is_unquoted = separator == "\t" and '"' not in lines[header_index]
    quoting: Literal[0, 3] = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
    table = (f"{line}\n" for line in lines[header_index:])
    reader = csv.reader(table, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    try:
        return [
            (header_index + reader.line_num, [(_strip_quotes(cell) if is_unquoted else cell).strip() for cell in cells])
            for cells in reader
            if "".join(cells).strip()
        ]
    except csv.Error as error:
        raise UsageError(
            f"{source}, line {header_index + reader.line_num}: unexpected quotation mark ({error})"
        ) from error


def _is_header(line: str) -> bool:
    return any(cell.strip().strip('"').strip().lower() == "path" for cell in re.split(f"[{SEPARATORS}]", line))


def _strip_quotes(cell: str) -> str:
    """Even between tabs, a spreadsheet quotes a cell that holds a comma or a quotation mark."""
    quoted = QUOTED_CELL.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted and re.search('[",]', quoted[1]) else cell
