"""Segments, the numbered files of a flight log. Each is a header and then steps, as gzip-compressed JSON lines."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from wearable.io.files import read_bytes
from wearable.io.versioning import check_format_version
from wearable.recording.flight import schema
from wearable.recording.flight.entries import FlightHeader, FlightStep

FORMAT_VERSION = 2
"""Format 2 adds fields to format 1. They have defaults in `schema.py`, so one reader opens both."""
MAX_SEGMENT_BYTES = 4 << 20
"""The writer starts a new segment at this size."""
_MAX_READ_BYTES = 16 * MAX_SEGMENT_BYTES
_MAX_DECOMPRESSED_BATCH_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 14
_GZIP_WBITS = 31


def get_segment_path(directory: Path, number: int) -> Path:
    return directory / f"flight-{number:06}.jsonl.gz"


def list_segments(directory: Path) -> dict[int, Path]:
    """Return the segments by number, oldest first. Other files in `directory` are ignored."""
    matches = (re.fullmatch(r"flight-([0-9]+)\.jsonl\.gz", path.name) for path in directory.iterdir())
    return dict(sorted((int(match[1]), directory / match[0]) for match in matches if match))


def encode_entry(entry: FlightHeader | FlightStep) -> Any:
    """Return `entry` in the stored schema, as JSON values."""
    stored = schema.encode_header(entry) if isinstance(entry, FlightHeader) else schema.encode_step(entry)
    return msgspec.to_builtins(stored, enc_hook=np.generic.item)


def encode_batch(entries: Iterable[FlightHeader | FlightStep]) -> bytes:
    """Return one complete gzip member with its own checksum, so that a power cut corrupts only the last batch."""
    # The json module, because msgspec would write an infinite value as null.
    text = "".join(json.dumps(encode_entry(entry), separators=(",", ":")) + "\n" for entry in entries)
    return gzip.compress(text.encode(), compresslevel=3, mtime=0)


def read_segment(path: Path) -> tuple[FlightHeader, Iterator[FlightStep]] | None:
    """Read up to the first truncated or corrupt batch. Return None if that is the batch with the header."""
    lines = _iterate_lines(read_bytes(path, _MAX_READ_BYTES))
    header_line = next(lines, None)
    if header_line is None:
        return None
    header_fields = json.loads(header_line)
    check_format_version(header_fields["format"], FORMAT_VERSION, path)
    header = schema.decode_header(msgspec.convert(header_fields, schema.StoredHeader))
    steps = (schema.decode_step(msgspec.convert(json.loads(line), schema.StoredStep)) for line in lines)
    return header, steps


def _iterate_lines(data: bytes) -> Iterator[bytes]:
    """Yield the lines of each gzip member in `data`, only after its checksum has passed."""
    offset = 0
    while offset < len(data):
        decompressor = zlib.decompressobj(wbits=_GZIP_WBITS)
        text = bytearray()
        while not decompressor.eof:
            chunk = data[offset : offset + _CHUNK_BYTES]
            try:
                text += decompressor.decompress(chunk)
            except zlib.error:
                return
            if not chunk or len(text) > _MAX_DECOMPRESSED_BATCH_BYTES:
                return
            offset += len(chunk) - len(decompressor.unused_data)
        yield from bytes(text).splitlines()
