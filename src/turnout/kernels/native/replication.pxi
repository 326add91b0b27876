# Builds a replicator's sends to another Turnout cluster, and reads where the entries in them come from.

cdef enum:
    ORIGIN_ENTRY = 1003
    MAX_ADDED_BYTES = 22  # The checksum with its magic number, the header's size, and the field ORIGIN_ENTRY.


def build_replica_sends(
    bytes data not None, bytes rows not None, uint64_t base, int64_t first_entry, offsets, uint64_t producer_id,
    bytes schema_version not None, bytes added_fields not None, int64_t max_frame_bytes,
):
    cdef Span whole = span_of(data), version = span_of(schema_version), added = span_of(added_fields), entry
    cdef Offsets wanted = range_of(offsets)
    cdef Output frames = new_output()
    cdef Py_ssize_t count = 0
    cdef uint64_t offset
    cdef Header header
    cdef uint8_t* frame
    cdef uint8_t* start
    cdef uint8_t* at
    while count < wanted.count:
        offset = offset_at(wanted, count)
        entry_at(whole, row_at(rows, offset - base), &entry)
        if not read_header(entry, &header) or not is_same(header.schema_version, version):
            break
        frame = frames.reserve(MAX_PREFIX_BYTES + MAX_ADDED_BYTES + added.size + entry.size)
        start = put_number(put_number(begin_command(frame, SEND), 1, producer_id), 2, offset)
        at = put_span(put_span(start + 10, header.encoded), added)
        at = put_number(at, ORIGIN_ENTRY, <uint64_t>first_entry + offset - base)
        put_big_endian(start + 6, at - start - 10)
        at = put_span(at, header.payload)
        if at - frame > max_frame_bytes:
            break
        start[0], start[1] = 0x0E, 0x01
        put_big_endian(start + 2, crc32c_extend(0, start + 6, at - start - 6))
        end_command(frame, start, at - start)
        frames.keep_until(at)
        count += 1
    return frames.finish(), count


def scan_origins(bytes data not None, bytes rows not None):
    cdef Span whole = span_of(data), entry
    cdef Py_ssize_t index, count = count_rows(rows)
    cdef int64_t newest_ms = 0
    cdef Header header, before
    for index in range(count):
        entry_at(whole, row_at(rows, index), &entry)
        if not read_header(entry, &header) or header.origin_log.size == 0:
            return None
        if index and not (is_same(header.origin_log, before.origin_log) and is_stored_later(&header, &before)):
            return None
        newest_ms = max(newest_ms, header.publish_time_ms) if index else header.publish_time_ms
        before = header
    return newest_ms if count else None


cdef inline bint is_stored_later(const Header* header, const Header* before) noexcept:
    if header.origin_ledger == before.origin_ledger:
        return header.origin_entry > before.origin_entry
    return header.origin_ledger > before.origin_ledger
