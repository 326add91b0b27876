# Builds the frames that a client gets for each message: receipts and deliveries.

cdef struct Offsets:
    uint64_t first  # Of a range.
    const uint64_t* listed  # NULL for a range.
    Py_ssize_t count


cdef inline uint64_t offset_at(Offsets offsets, Py_ssize_t index) noexcept:
    return offsets.first + index if offsets.listed == NULL else offsets.listed[index]


cdef inline Offsets range_of(object offsets) except *:
    if offsets.step != 1:
        raise ValueError("offsets must be a range with no step, or an array of type Q")
    return Offsets(offsets.start, NULL, len(offsets))


def build_receipts(uint64_t producer_id, int64_t ledger_id, int64_t first_entry, bytes sequence_ids not None):
    cdef const uint64_t* ids = <const uint64_t*>PyBytes_AS_STRING(sequence_ids)
    cdef Py_ssize_t index, count = len(sequence_ids) // 16
    cdef Output frames = new_output()
    cdef uint8_t* frame
    cdef uint8_t* message_id
    cdef uint8_t* at
    frames.reserve(40 * count + MAX_PREFIX_BYTES)
    for index in range(count):
        frame = frames.reserve(MAX_PREFIX_BYTES)
        at = put_number(put_number(begin_command(frame, SEND_RECEIPT), 1, producer_id), 2, ids[2 * index])
        message_id = begin_nested(at, 3)
        at = put_number(put_number(message_id, 1, ledger_id), 2, <uint64_t>first_entry + index)
        end_nested(message_id, at)
        at = put_number(at, 4, ids[2 * index + 1])
        end_command(frame, at, 0)
        frames.keep_until(at)
    return frames.finish()


def build_deliveries(
    bytes data not None, bytes rows not None, uint64_t base, int64_t ledger_id, int64_t first_entry, offsets,
    tuple recipient not None, uint16_t stop_flags, int64_t max_messages, int64_t max_bytes,
):
    cdef uint64_t consumer_id = recipient[0], epoch = recipient[2] or 0, position
    cdef bint has_epoch = recipient[2] is not None
    cdef int32_t partition = recipient[1]
    cdef Span whole = span_of(data), entry
    cdef int64_t count = 0, messages = 0, size_bytes = 0
    cdef Output frames = new_output()
    cdef Py_ssize_t index
    cdef Offsets wanted
    cdef bytes listed
    cdef const Row* row
    cdef uint8_t* frame
    cdef uint8_t* message_id
    cdef uint8_t* at
    if type(offsets) is range:
        wanted = range_of(offsets)
    elif offsets.itemsize != 8:
        raise ValueError("offsets must be a range with no step, or an array of type Q")
    else:
        listed = offsets.tobytes()
        wanted = Offsets(0, <const uint64_t*>PyBytes_AS_STRING(listed), len(listed) // 8)
    while count < wanted.count and messages < max_messages and size_bytes < max_bytes:
        row = row_at(rows, offset_at(wanted, count) - base)
        if row.flags & stop_flags:
            break
        entry_at(whole, row, &entry)
        count, messages, size_bytes = count + 1, messages + row.messages, size_bytes + row.size
    frames.reserve(size_bytes + 32 * count + MAX_PREFIX_BYTES)
    for index in range(count):
        position = offset_at(wanted, index) - base
        entry_at(whole, row_at(rows, position), &entry)
        frame = frames.reserve(MAX_PREFIX_BYTES + entry.size)
        message_id = begin_nested(put_number(begin_command(frame, MESSAGE), 1, consumer_id), 2)
        at = put_number(put_number(message_id, 1, ledger_id), 2, <uint64_t>first_entry + position)
        if partition >= 0:
            at = put_number(at, 3, partition)
        end_nested(message_id, at)
        if has_epoch:
            at = put_number(at, 5, epoch)
        end_command(frame, at, entry.size)
        frames.keep_until(put_span(at, entry))
    return frames.finish(), count, messages, size_bytes
