"""Adds marks to a finished recording, whose program then need not import memwhy."""

import struct
import zlib

HEADER = 8
STREAM_FIELD = b"\x00\x08"
MARK_FIELD = b"\x9a\x01"


def streams(recording):
    """The varints with which the probes' uncompressed records begin."""
    found, at = set(), HEADER
    while at < len(recording):
        (length,) = struct.unpack_from("<I", recording, at)
        payload, at = recording[at + 8 : at + 8 + length], at + 8 + length
        if payload.startswith(STREAM_FIELD):
            found.add(payload[2 : next(index for index in range(2, length) if payload[index] < 0x80) + 1])
    return found


def add_marks(path, seconds, label_of_pid):
    """One in each process. A label may have 100 bytes."""
    recording = path.read_bytes()
    for stream in streams(recording):
        pid = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(stream)) >> 40
        label = label_of_pid(pid).encode()
        mark = b"\x09" + struct.pack("<d", seconds) + b"\x12" + bytes([len(label)]) + label
        payload = STREAM_FIELD + stream + MARK_FIELD + bytes([len(mark)]) + mark
        recording += struct.pack("<II", len(payload), zlib.crc32(payload)) + payload
    path.write_bytes(recording)
