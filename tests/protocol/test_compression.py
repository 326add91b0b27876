import zlib

import cramjam
import pytest

from turnout.protocol import compression
from turnout.protocol.compression import decompress

PLAIN = b"orders " * 500
PACKED = {
    compression.LZ4: bytes(cramjam.lz4.compress_block(PLAIN, store_size=False)),
    compression.ZLIB: (stream := zlib.compressobj()).compress(PLAIN) + stream.flush(zlib.Z_SYNC_FLUSH),
    compression.ZSTD: bytes(cramjam.zstd.compress(PLAIN)),
    compression.SNAPPY: bytes(cramjam.snappy.compress_raw(PLAIN)),
}


@pytest.mark.parametrize("codec", PACKED)
def test_data_unpacks_only_to_the_size_that_its_header_gives(codec):
    assert decompress(codec, PACKED[codec], len(PLAIN)) == PLAIN
    for data, size in ((PACKED[codec], len(PLAIN) - 1), (PACKED[codec], len(PLAIN) + 1), (b"\xff" * 9, len(PLAIN))):
        with pytest.raises(ValueError, match="does not decompress"):
            decompress(codec, data, size)


def test_an_unknown_codec_or_a_huge_size_is_refused():
    with pytest.raises(ValueError, match="number 9, is unknown"):
        decompress(9, b"", 1)
    with pytest.raises(ValueError, match="the limit is"):
        decompress(compression.ZSTD, b"", 2**31 - 1)
