# Rows, as `rows.py` defines them, and the kernels that look at nothing else.

from turnout.kernels import rows as formats

cdef struct Row:
    uint32_t start
    uint32_t size
    uint32_t messages
    uint16_t slot
    uint16_t flags

cdef uint16_t MARKER = formats.MARKER, CHUNK = formats.CHUNK, DELAYED = formats.DELAYED
cdef uint16_t REPLICATED = formats.REPLICATED, HAS_ORIGIN = formats.HAS_ORIGIN, NAMES_CLUSTERS = formats.NAMES_CLUSTERS
cdef uint16_t TRANSACTIONAL = formats.TRANSACTIONAL, NO_SLOT = formats.NO_SLOT, UNREAD = formats.UNREAD


cdef inline Py_ssize_t count_rows(bytes rows) except -1:
    return len(rows) // sizeof(Row)


cdef inline const Row* row_at(bytes rows, uint64_t index) except NULL:
    if index >= <uint64_t>count_rows(rows):
        raise ValueError("the table has no such row")
    return <const Row*>PyBytes_AS_STRING(rows) + index


cdef inline int entry_at(Span data, const Row* row, Span* entry) except -1:
    if <int64_t>row.start + row.size > data.size:
        raise ValueError("a row points outside its buffer")
    entry[0] = Span(data.at + row.start, row.size)


def measure(
    bytes rows not None, uint64_t start, uint64_t stop, uint16_t mask, uint16_t flags, int64_t max_messages,
    int64_t max_bytes,
):
    cdef int64_t count = 0, messages = 0, size_bytes = 0
    cdef const Row* row
    stop = min(stop, <uint64_t>count_rows(rows))
    while start + count < stop and messages < max_messages and size_bytes < max_bytes:
        row = row_at(rows, start + count)
        if row.flags & mask != flags:
            break
        count, messages, size_bytes = count + 1, messages + row.messages, size_bytes + row.size
    return count, messages, size_bytes


def shift_rows(bytes rows not None, uint32_t by_bytes):
    cdef Output shifted = new_output()
    cdef Py_ssize_t index
    cdef Row row
    shifted.reserve(len(rows))
    for index in range(count_rows(rows)):
        row = row_at(rows, index)[0]
        if row.start > UINT32_MAX - by_bytes:
            raise ValueError("a kernel takes at most 4 GiB")
        row.start += by_bytes
        shifted.add(&row, sizeof(Row))
    return shifted.finish()


def route_keys(
    bytes rows not None, uint64_t base, uint64_t start, uint64_t stop, bytes last_slots not None, bytes owners not None
):
    cdef const uint16_t* ends = <const uint16_t*>PyBytes_AS_STRING(last_slots)
    cdef const uint32_t* numbers = <const uint32_t*>PyBytes_AS_STRING(owners)
    cdef Py_ssize_t ranges = len(last_slots) // 2, low, left, half
    cdef uint64_t offset
    cdef uint16_t slot
    cdef dict routed = {}
    cdef Output offsets
    if ranges == 0 or len(owners) != 4 * ranges or ends[ranges - 1] != 65535:
        raise ValueError("the hash ranges must cover all slots, and each must have an owner")
    for offset in range(start, stop):
        slot, low, left = row_at(rows, offset - base).slot, 0, ranges
        while left > 1:
            half = left // 2
            low, left = low + half * (ends[low + half - 1] < slot), left - half
        offsets = routed.get(numbers[low])
        if offsets is None:
            offsets = routed[numbers[low]] = new_output()
        offsets.add(&offset, 8)
    return {owner: (<Output>each).finish() for owner, each in routed.items()}
