# Builds adds for bookies, and reads their replies. `storage/bookkeeper` describes the formats.

cdef enum:
    BOOKIE_ADD = 0x0201  # The protocol's version, and the operation.
    MASTER_KEY_BYTES = 20
    ENTRY_HEADER_BYTES = 32
    ENTRY_OVERHEAD_BYTES = 36  # The header and the digest.
    ADD_OVERHEAD_BYTES = 64  # The size, the version, the operation, the flags, the master key and an entry's overhead.
    ADD_REPLY_BYTES = 28
    MAX_RUN_ENTRIES = 4096


cdef inline int64_t big_endian_long(const uint8_t* at) noexcept:
    return <int64_t>(<uint64_t>big_endian(at) << 32 | big_endian(at + 4))


cdef inline uint8_t* put_big_endian_long(uint8_t* at, uint64_t value) noexcept:
    return put_big_endian(put_big_endian(at, value >> 32), <uint32_t>value)


cdef inline uint32_t digest_of(const uint8_t* header, Span payload) noexcept:
    return crc32c_extend(crc32c_extend(0, header, ENTRY_HEADER_BYTES), payload.at, payload.size)


cdef inline int add_row(Output rows, Py_ssize_t start, Py_ssize_t size) except -1:
    cdef Row row = Row(start, size, 1, 0, UNREAD)
    return rows.add(&row, sizeof(Row))


cdef inline int check_total(int64_t size_bytes) except -1:
    if size_bytes > UINT32_MAX:
        raise ValueError("a kernel takes at most 4 GiB")


def build_adds(
    bytes data not None, bytes rows not None, int64_t ledger_id, int64_t first_entry, int64_t confirmed,
    int64_t ledger_bytes, bytes master_key not None, uint16_t flags,
):
    cdef Span whole = span_of(data), key = span_of(master_key), entry
    cdef Output frames = new_output(), frame_rows = new_output()
    cdef Py_ssize_t index, count = count_rows(rows)
    cdef uint64_t bytes_so_far = ledger_bytes
    cdef int64_t size_bytes = 0
    cdef uint8_t* header
    cdef uint8_t* at
    if key.size != MASTER_KEY_BYTES:
        raise ValueError("a master key has 20 bytes")
    for index in range(count):
        entry_at(whole, row_at(rows, index), &entry)
        size_bytes += ADD_OVERHEAD_BYTES + entry.size
        check_total(size_bytes)
    frames.reserve(size_bytes)
    frame_rows.reserve(len(rows))
    for index in range(count):
        entry_at(whole, row_at(rows, index), &entry)
        add_row(frame_rows, frames.size, ADD_OVERHEAD_BYTES + entry.size)
        bytes_so_far += entry.size
        at = put_big_endian(frames.reserve(ADD_OVERHEAD_BYTES + entry.size), ADD_OVERHEAD_BYTES - 4 + entry.size)
        header = put_span(put_big_endian(at, BOOKIE_ADD << 16 | flags), key)
        at = put_big_endian_long(put_big_endian_long(header, ledger_id), <uint64_t>first_entry + index)
        at = put_big_endian_long(put_big_endian_long(at, confirmed), bytes_so_far)
        frames.keep_until(put_span(put_big_endian(at, digest_of(header, entry)), entry))
    return frames.finish(), frame_rows.finish()


def select_entries(bytes data not None, bytes rows not None, bytes bitmap not None):
    cdef Span whole = span_of(data), chosen = span_of(bitmap), entry
    cdef Output selected = new_output(), selected_rows = new_output()
    cdef Py_ssize_t index, count = min(count_rows(rows), 8 * chosen.size)
    cdef int64_t size_bytes = 0
    for index in range(count):
        if chosen.at[index >> 3] >> (index & 7) & 1:
            entry_at(whole, row_at(rows, index), &entry)
            size_bytes += entry.size
            check_total(size_bytes)
    selected.reserve(size_bytes)
    for index in range(count):
        if chosen.at[index >> 3] >> (index & 7) & 1:
            entry_at(whole, row_at(rows, index), &entry)
            add_row(selected_rows, selected.size, entry.size)
            selected.add(entry.at, entry.size)
    return selected.finish(), selected_rows.finish()


@cython.final
@cython.internal
@cython.no_gc
cdef class StoredRun:
    cdef int64_t ledger_id, first, last
    cdef uint8_t bitmap[MAX_RUN_ENTRIES >> 3]  # A new object's memory is all zeros.

    cdef inline bint take(self, int64_t entry_id) noexcept:
        """False for an entry that is too far from the first."""
        cdef uint64_t index = <uint64_t>entry_id - <uint64_t>self.first
        if index >= MAX_RUN_ENTRIES:
            return False
        self.bitmap[index >> 3] |= 1 << (index & 7)
        self.last = entry_id
        return True

    cdef tuple finish(self):
        cdef bytes bitmap = copy_of(Span(&self.bitmap[0], (self.last - self.first) // 8 + 1))
        return self.ledger_id, self.first, int.from_bytes(bitmap, "little")


cdef inline bint says_stored(const uint8_t* reply) noexcept:
    return (
        big_endian(reply) == ADD_REPLY_BYTES - 4 and big_endian(reply + 4) >> 16 == BOOKIE_ADD
        and big_endian(reply + 8) == 0
    )


def scan_add_replies(bytes data not None):
    cdef Span whole = span_of(data), rest = whole
    cdef list runs = []
    cdef dict open_runs = {}
    cdef StoredRun run = None
    cdef int64_t ledger_id, entry_id
    while rest.size >= ADD_REPLY_BYTES and says_stored(rest.at):
        ledger_id, entry_id = big_endian_long(rest.at + 12), big_endian_long(rest.at + 20)
        if run is None or run.ledger_id != ledger_id:
            run = open_runs.get(ledger_id)
        if run is None or entry_id <= run.last or not run.take(entry_id):
            run = open_runs[ledger_id] = StoredRun.__new__(StoredRun)
            run.ledger_id, run.first = ledger_id, entry_id
            run.take(entry_id)
            runs.append(run)
        rest = after(rest, ADD_REPLY_BYTES)
    return [(<StoredRun>each).finish() for each in runs], rest.at - whole.at


def scan_batch(bytes data not None, int64_t ledger_id, int64_t first_entry, int64_t max_entries):
    cdef Span whole = span_of(data), rest = whole, size, payload, header
    cdef Output rows = new_output()
    cdef int64_t entry_id, count = 0
    while (
        count < max_entries
        and take_bytes(&rest, 4, &size)
        and take_bytes(&rest, big_endian(size.at), &payload)
        and take_bytes(&payload, ENTRY_OVERHEAD_BYTES, &header)
    ):
        entry_id = big_endian_long(header.at + 8)
        if (
            big_endian_long(header.at) != ledger_id
            or entry_id < first_entry
            or <uint64_t>entry_id - <uint64_t>first_entry != <uint64_t>count
            or digest_of(header.at, payload) != big_endian(header.at + ENTRY_HEADER_BYTES)
        ):
            break
        add_row(rows, payload.at - whole.at, payload.size)
        count += 1
    return rows.finish()
