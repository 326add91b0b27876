# Protobuf's wire format. It accepts exactly what the protobuf library accepts, since that library reads an entry again
# whenever Python needs its header.

cdef enum:
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    GROUP_START = 3
    GROUP_END = 4
    FIXED32 = 5
    MAX_DEPTH = 100
    MAX_VARINT_BYTES = 10


cdef struct Field:
    uint64_t tag  # The field's number times 8, plus its wire type.
    uint64_t number  # The value of a varint.
    Span content  # The value of a delimited field.


cdef inline bint take_varint(Span* span, uint64_t* value, int max_bytes) noexcept:
    cdef Py_ssize_t at
    cdef uint64_t number = 0
    if span.size and span.at[0] < 128:
        value[0], span[0] = span.at[0], after(span[0], 1)
        return True
    for at in range(min(span.size, max_bytes)):
        number |= <uint64_t>(span.at[at] & 127) << 7 * at
        if span.at[at] < 128:
            value[0], span[0] = number, after(span[0], at + 1)
            return True
    return False


cdef inline bint take_bytes(Span* span, uint64_t size, Span* taken) noexcept:
    if size > <uint64_t>span.size:
        return False
    taken[0] = Span(span.at, size)
    span[0] = after(span[0], size)
    return True


cdef inline bint take_tag(Span* span, Field* field) noexcept:
    return take_varint(span, &field.tag, 5) and 8 <= field.tag <= UINT32_MAX


cdef inline bint take_value(Span* span, Field* field, int depth) noexcept:
    cdef int kind = field.tag & 7
    if kind == VARINT:
        return take_varint(span, &field.number, MAX_VARINT_BYTES)
    if kind == DELIMITED:
        return take_varint(span, &field.number, 5) and take_bytes(span, field.number, &field.content)
    if kind == FIXED64 or kind == FIXED32:
        return take_bytes(span, 8 if kind == FIXED64 else 4, &field.content)
    return kind == GROUP_START and skip_group(span, field.tag + 1, depth + 1)


cdef bint skip_group(Span* span, uint64_t end_tag, int depth) noexcept:
    cdef Field field
    while depth <= MAX_DEPTH and take_tag(span, &field):
        if field.tag == end_tag:
            return True
        if not take_value(span, &field, depth):
            break
    return False


cdef inline bint take_field(Span* span, Field* field, int depth) noexcept:
    """False if the bytes are not protobuf. `depth` counts the messages and groups around this one."""
    return take_tag(span, field) and take_value(span, field, depth)


cdef inline uint8_t* put_varint(uint8_t* at, uint64_t value) noexcept:
    while value >= 128:
        at[0], at, value = value & 127 | 128, at + 1, value >> 7
    at[0] = value
    return at + 1


cdef inline uint8_t* put_number(uint8_t* at, int field, uint64_t value) noexcept:
    return put_varint(put_varint(at, field << 3 | VARINT), value)


cdef inline uint8_t* begin_nested(uint8_t* at, int field) noexcept:
    """For a message of less than 128 bytes, in a field whose number is below 16. Returns where its fields go."""
    at[0] = field << 3 | DELIMITED
    return at + 2


cdef inline void end_nested(uint8_t* fields, uint8_t* end) noexcept:
    fields[-1] = end - fields


# A frame is `u32 size, u32 command size, command, entry`. A command has its type, and a field of that number.

cdef enum:
    SEND = 6
    SEND_RECEIPT = 7
    MESSAGE = 9
    ACK = 10
    FLOW = 11
    MAX_PREFIX_BYTES = 80  # No frame that a kernel builds has more before its entry.


cdef inline uint8_t* begin_command(uint8_t* frame, int kind) noexcept:
    return begin_nested(put_number(frame + 8, 1, kind), kind)


cdef inline void end_command(uint8_t* frame, uint8_t* end, Py_ssize_t entry_bytes) noexcept:
    end_nested(frame + 12, end)
    put_big_endian(put_big_endian(frame, end - frame - 4 + entry_bytes), end - frame - 8)
