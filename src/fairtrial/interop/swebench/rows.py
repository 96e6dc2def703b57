"""Tables as people keep them: parquet, JSON Lines, a JSON list, or a JSON object of rows by id."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fairtrial.errors import InputError

Row = dict[str, Any]
OnBroken = Callable[[str], None] | None
"""Told of a line that is passed over. Without one, such a line is an error."""
EXTRA = "install fairtrial's swebench extra: pip install 'fairtrial[swebench]'"


def read_rows(path: Path, on_broken: OnBroken = None) -> Iterator[Row]:
    """Each has an `instance_id`."""
    try:
        for number, row in enumerate(_parquet(path) if path.suffix == ".parquet" else _json(path, on_broken), 1):
            if not isinstance(row, dict) or not isinstance(row.get("instance_id"), str):
                raise InputError(f"{path}: row {number} has no instance_id")
            yield row
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from error


def _parquet(path: Path) -> Iterator[object]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{path} is parquet; {EXTRA}") from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(64):
                yield from batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a whole parquet file: {error}") from error


def _json(path: Path, on_broken: OnBroken) -> Iterator[object]:
    """Values one after another, which covers all three forms."""
    text, decoder, position = path.read_text(encoding="utf-8-sig").rstrip(), json.JSONDecoder(), 0
    while position < len(text):
        while text[position].isspace():
            position += 1
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            if not on_broken:
                raise InputError(f"{path} is not valid JSON: {error}") from error
            on_broken(f"has a line that is not valid JSON: {error}")
            position, value = text.find("\n{", position) % (len(text) + 1), []
        if isinstance(value, dict) and "instance_id" not in value:
            value = [{"instance_id": key, **row} if isinstance(row, dict) else row for key, row in value.items()]
        yield from value if isinstance(value, list) else [value]
