# An entry's header, which is Pulsar's `MessageMetadata`, and the hash slot of its key. The field numbers are those of
# `EntryHeader` in `wire.proto`.

from turnout.protocol.entries import MAX_BATCH_MESSAGES

cdef int32_t MAX_MESSAGES = MAX_BATCH_MESSAGES

cdef enum:
    MAX_KEY_BYTES = 256


cdef struct Header:
    Span encoded, payload
    Span producer_name, key, ordering_key, schema_version, origin_log  # One that is absent starts at NULL.
    int64_t sequence_id, highest_sequence_id, publish_time_ms, origin_ledger, origin_entry
    int32_t messages
    uint16_t flags
    bint has_checksum, key_is_base64


cdef inline uint16_t flag_if(uint16_t flags, uint16_t flag, bint is_set) noexcept:
    """A field that comes twice has its last value."""
    return flags | flag if is_set else flags & ~flag


cdef bint is_message(Span span, bint is_pair) noexcept:
    """Whether a nested message is valid. A pair must have its key and its value."""
    cdef Field field
    cdef bint has_key = False, has_value = False
    while span.size:
        if not take_field(&span, &field, 1):
            return False
        has_key |= field.tag == 1 << 3 | DELIMITED
        has_value |= field.tag == 2 << 3 | DELIMITED
    return not is_pair or (has_key and has_value)


cdef bint are_varints(Span span) noexcept:
    cdef uint64_t number
    while span.size:
        if not take_varint(&span, &number, MAX_VARINT_BYTES):
            return False
    return True


cdef inline void note_number(Header* header, uint32_t name, uint64_t number) noexcept:
    if name == 2:
        header.sequence_id = <int64_t>number
    elif name == 3:
        header.publish_time_ms = <int64_t>number
    elif name == 11:
        header.messages = <int32_t>number
    elif name == 17:
        header.key_is_base64 = number != 0
    elif name == 19:
        header.flags = flag_if(header.flags, DELAYED, number != 0)
    elif name == 20:
        header.flags = flag_if(header.flags, MARKER, <int32_t>number != 0)
    elif name == 22:
        header.flags |= TRANSACTIONAL
    elif name == 24:
        header.highest_sequence_id = <int64_t>number
    elif name == 27:
        header.flags = flag_if(header.flags, CHUNK, <int32_t>number > 1)
    elif name == 1002:
        header.origin_ledger = <int64_t>number
    elif name == 1003:
        header.origin_entry = <int64_t>number


cdef inline bint note_content(Header* header, uint32_t name, Span content) noexcept:
    if name == 1:
        header.producer_name = content
    elif name == 4 or name == 7101:
        return is_message(content, name == 4)
    elif name == 5:
        header.flags = flag_if(header.flags, REPLICATED, content.size != 0)
    elif name == 6:
        header.key = content
    elif name == 7:
        header.flags |= NAMES_CLUSTERS
    elif name == 16:
        header.schema_version = content
    elif name == 18:
        header.ordering_key = content
    elif name == 31:
        return are_varints(content)
    elif name == 1001:
        header.origin_log, header.flags = content, flag_if(header.flags, HAS_ORIGIN, content.size != 0)
    return True


cdef bint read_header(Span entry, Header* header) noexcept:
    """As `entries.valid_header_of`. False if the entry has no valid header."""
    cdef Field field
    cdef Span fields
    cdef bint has_sequence_id = False, has_time = False
    cdef uint32_t header_bytes
    if entry.size < 10:
        return False
    memset(header, 0, sizeof(Header))
    header.messages, header.has_checksum = 1, entry.at[0] == 0x0E and entry.at[1] == 0x01
    entry = after(entry, 6 if header.has_checksum else 0)
    header_bytes, header.payload = big_endian(entry.at), after(entry, 4)
    if not take_bytes(&header.payload, header_bytes, &header.encoded):
        return False
    fields = header.encoded
    while fields.size:
        if not take_field(&fields, &field, 0):
            return False
        if field.tag & 7 == VARINT:
            note_number(header, field.tag >> 3, field.number)
            has_sequence_id |= field.tag >> 3 == 2
            has_time |= field.tag >> 3 == 3
        elif field.tag & 7 == DELIMITED and not note_content(header, field.tag >> 3, field.content):
            return False
    return header.producer_name.at != NULL and has_sequence_id and has_time and 1 <= header.messages <= MAX_MESSAGES


cdef inline uint32_t rotated(uint32_t value, int bits) noexcept:
    return value << bits | value >> (32 - bits)


cdef inline uint32_t scrambled(uint32_t word) noexcept:
    return rotated(word * 0xCC9E2D51U, 15) * 0x1B873593U


cdef uint16_t slot_of(Span key) noexcept:
    """As `entries.slot_of`: the low bits of MurmurHash3, in its 32-bit form with the seed 0."""
    cdef uint32_t state = 0, tail = 0, size = key.size
    cdef Py_ssize_t at
    while key.size >= 4:
        state = rotated(state ^ scrambled(little_endian(key.at)), 13) * 5U + 0xE6546B64U
        key = after(key, 4)
    for at in range(key.size):
        tail |= <uint32_t>key.at[at] << 8 * at
    state ^= scrambled(tail) ^ size
    state = (state ^ state >> 16) * 0x85EBCA6BU
    state = (state ^ state >> 13) * 0xC2B2AE35U
    return max(1U, (state ^ state >> 16) & 65535U)


cdef inline int base64_digit(uint8_t letter) noexcept:
    if c'A' <= letter <= c'Z':
        return letter - c'A'
    if c'a' <= letter <= c'z':
        return letter - c'a' + 26
    if c'0' <= letter <= c'9':
        return letter - c'0' + 52
    return 62 if letter == c'+' else 63 if letter == c'/' else -1


cdef uint16_t slot_of_base64(Span key) noexcept:
    """0 if the key is long, or is not in the padded form that clients write."""
    cdef uint8_t decoded[MAX_KEY_BYTES]
    cdef Py_ssize_t at, size = 0, digits = key.size
    cdef uint32_t bits = 0
    cdef int digit
    if key.size > MAX_KEY_BYTES or key.size % 4:
        return 0
    while digits > max(0, key.size - 2) and key.at[digits - 1] == c'=':
        digits -= 1
    for at in range(digits):
        digit = base64_digit(key.at[at])
        if digit < 0:
            return 0
        bits = bits << 6 | digit
        if at % 4:
            decoded[size], size = bits >> (6 - at % 4 * 2) & 255, size + 1
    return slot_of(Span(&decoded[0], size))


cdef uint16_t slot_without_key(Span name, int64_t sequence_id) noexcept:
    """Of the text `name-sequence_id`, which is written from its end. 0 if the name is long, or is not ASCII."""
    cdef uint8_t text[MAX_KEY_BYTES + 24]
    cdef Py_ssize_t at, start = sizeof(text)
    cdef uint64_t number = <uint64_t>sequence_id if sequence_id >= 0 else 0ULL - <uint64_t>sequence_id
    cdef uint8_t all_bits = 0
    if name.size > MAX_KEY_BYTES:
        return 0
    while number or start == sizeof(text):
        start -= 1
        text[start], number = c'0' + number % 10, number // 10
    for at in range(2 if sequence_id < 0 else 1):
        start -= 1
        text[start] = c'-'
    start -= name.size
    for at in range(name.size):
        text[start + at] = name.at[at]
        all_bits |= name.at[at]
    return slot_of(Span(&text[start], sizeof(text) - start)) if all_bits < 128 else 0


cdef inline Row row_of(Span data, Span entry, const Header* header) noexcept:
    cdef uint16_t slot
    if header.ordering_key.at != NULL:
        slot = slot_of(header.ordering_key)
    elif header.key.at == NULL:
        slot = slot_without_key(header.producer_name, header.sequence_id)
    else:
        slot = slot_of_base64(header.key) if header.key_is_base64 else slot_of(header.key)
    return Row(entry.at - data.at, entry.size, header.messages, slot, header.flags | (0 if slot else NO_SLOT))


def read_headers(bytes data not None, bytes rows not None):
    cdef Span whole = span_of(data), entry
    cdef Output filled = new_output()
    cdef Py_ssize_t index
    cdef Header header
    cdef Row row
    filled.reserve(len(rows))
    for index in range(count_rows(rows)):
        entry_at(whole, row_at(rows, index), &entry)
        if entry.size >= 2 and entry.at[0] == 0x0E and entry.at[1] == 0x02:
            entry = after(entry, min(entry.size, 6 + <int64_t>big_endian(entry.at + 2)) if entry.size > 6 else entry.size)
        if read_header(entry, &header):
            row = row_of(whole, entry, &header)
        else:
            row = Row(entry.at - whole.at, entry.size, 1, 0, UNREAD)
        filled.add(&row, sizeof(Row))
    return filled.finish()
