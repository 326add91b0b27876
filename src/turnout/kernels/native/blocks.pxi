# Writes and reads the blocks of a ledger's file. `storage/files/ledger_format.py` describes them.

cdef enum:
    TOKEN_BYTES = 8
    BLOCK_FIELDS_BYTES = 28
    BLOCK_HEADER_BYTES = 32


def build_block(bytes token not None, uint64_t first_entry, bytes data not None, bytes rows not None):
    cdef Span whole = span_of(data), entry
    cdef Py_ssize_t index, count = count_rows(rows)
    cdef int64_t body_bytes = 4 * count
    cdef Output block = new_output()
    cdef uint8_t* start
    cdef uint8_t* sizes
    cdef uint8_t* at
    for index in range(count):
        entry_at(whole, row_at(rows, index), &entry)
        body_bytes += entry.size
    if len(token) != TOKEN_BYTES or body_bytes > UINT32_MAX:
        raise ValueError("a block needs a token of 8 bytes, and holds at most 4 GiB")
    start = block.reserve(BLOCK_HEADER_BYTES + body_bytes)
    sizes = start + BLOCK_HEADER_BYTES
    at = sizes + 4 * count
    for index in range(count):
        entry_at(whole, row_at(rows, index), &entry)
        sizes, at = put_little_endian(sizes, entry.size), put_span(at, entry)
    block.keep_until(at)
    at = put_little_endian(put_little_endian(put_span(start, span_of(token)), <uint32_t>first_entry), first_entry >> 32)
    at = put_little_endian(put_little_endian(at, count), body_bytes)
    at = put_little_endian(at, crc32c_extend(0, start + BLOCK_HEADER_BYTES, body_bytes))
    put_little_endian(at, crc32c_extend(0, start, BLOCK_FIELDS_BYTES))
    return block.finish()


def scan_blocks(bytes data not None, bytes token not None, int64_t first, int64_t last):
    cdef Span whole = span_of(data), rest = whole, expected = span_of(token), header, body
    cdef Output rows = new_output()
    cdef uint64_t its_first, size_bytes
    cdef int64_t wanted = first, count, index
    cdef Row row
    while 0 <= wanted <= last and take_bytes(&rest, BLOCK_HEADER_BYTES, &header):
        its_first = <uint64_t>little_endian(header.at + 12) << 32 | little_endian(header.at + 8)
        count = little_endian(header.at + 16)
        if (
            not is_same(Span(header.at, TOKEN_BYTES), expected)
            or crc32c_extend(0, header.at, BLOCK_FIELDS_BYTES) != little_endian(header.at + BLOCK_FIELDS_BYTES)
            or not take_bytes(&rest, little_endian(header.at + 20), &body)
            or 4 * count > body.size
            or its_first > <uint64_t>wanted
        ):
            break
        if its_first + count <= <uint64_t>wanted:
            continue
        size_bytes = 4 * count
        for index in range(count):
            size_bytes += little_endian(body.at + 4 * index)
        if size_bytes != <uint64_t>body.size or crc32c_extend(0, body.at, body.size) != little_endian(header.at + 24):
            break
        row = Row(body.at + 4 * count - whole.at, 0, 1, 0, UNREAD)
        for index in range(count):
            row.start, row.size = row.start + row.size, little_endian(body.at + 4 * index)
            if <uint64_t>wanted <= its_first + index <= <uint64_t>last:
                rows.add(&row, sizeof(Row))
        wanted = <int64_t>(its_first + count)
    return rows.finish()
