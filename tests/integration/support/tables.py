"""Rewrites a checkpoint's index, which is a LevelDB table, with its blocks compressed."""

import ctypes
import struct
from pathlib import Path

from wire import varint

SNAPPY = 1
FOOTER_SIZE, MAGIC_SIZE = 48, 8


def compress(data):
    size = ctypes.c_size_t(2 * len(data) + 32)
    output = ctypes.create_string_buffer(size.value)
    library = ctypes.CDLL("libsnappy.so.1")
    assert not library.snappy_compress(data, ctypes.c_size_t(len(data)), output, ctypes.byref(size))
    return output.raw[: size.value]


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def varints(data, count):
    """Gives that many numbers, and then the rest of the data."""
    for _ in range(count):
        size = next(at for at, byte in enumerate(data, 1) if byte < 128)
        yield sum((byte & 127) << 7 * at for at, byte in enumerate(data[:size]))
        data = data[size:]
    yield data


def block_of(key, value):
    return b"\0" + varint(len(key)) + varint(len(value)) + key + value + struct.pack("<II", 0, 1)


def compress_index(path, compressor=compress, compression=SNAPPY):
    """The table must have one data block."""
    old, new = Path(path).read_bytes(), bytearray()

    def add(block):
        stored = compressor(block) + bytes([compression])
        handle = varint(len(new)) + varint(len(stored) - 1)
        new.extend(stored + masked_crc32c(stored))
        return handle

    meta_offset, meta_size, index_offset, _, _ = varints(old[-FOOTER_SIZE:], 4)
    _, key_size, _, rest = varints(old[index_offset:], 3)
    offset, size, _ = varints(rest[key_size:], 2)
    assert (offset, size + 5) == (0, meta_offset)
    data = add(old[:size])
    handles = add(old[meta_offset:][:meta_size]) + add(block_of(rest[:key_size], data))
    Path(path).write_bytes(new + handles.ljust(FOOTER_SIZE - MAGIC_SIZE, b"\0") + old[-MAGIC_SIZE:])
