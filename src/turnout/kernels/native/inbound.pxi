# Sorts what a client has sent into groups of sends, groups of acks, and all other frames.

cdef object SendGroup = formats.SendGroup, AckGroup = formats.AckGroup


cdef struct Send:
    uint64_t producer_id
    int64_t ids[2]  # The sequence id and the highest sequence id.


cdef struct Ack:
    uint64_t consumer_id, request_id
    int64_t ledger_id
    bint has_request_id


@cython.final
@cython.internal
@cython.no_gc
cdef class Sends:
    cdef uint64_t producer_id
    cdef Output rows, sequence_ids
    cdef int64_t messages, size_bytes, largest_bytes, highest_id
    cdef uint16_t flags
    cdef bint is_rising

    cdef inline int add(self, const Send* send, const Header* header, Row row) except -1:
        cdef int64_t highest_id = max(header.sequence_id, header.highest_sequence_id)
        self.is_rising = self.messages == 0 or (self.is_rising and highest_id > self.highest_id)
        self.highest_id, self.largest_bytes = highest_id, max(self.largest_bytes, <int64_t>row.size)
        self.messages += row.messages
        self.size_bytes += row.size
        self.flags |= row.flags
        self.rows.add(&row, sizeof(Row))
        self.sequence_ids.add(send.ids, sizeof(send.ids))

    cdef object finish(self, bytes data):
        cdef bytes rows = self.rows.finish()
        cdef Span whole = span_of(data), entry
        cdef Output own
        cdef Py_ssize_t index
        cdef Row* row
        if 3 * self.size_bytes < 2 * whole.size:
            own = new_output()
            own.reserve(self.size_bytes)
            for index in range(count_rows(rows)):
                row = <Row*>row_at(rows, index)  # No one else has seen these rows yet.
                entry_at(whole, row, &entry)
                row.start = own.size
                own.add(entry.at, entry.size)
            data = own.finish()
        return SendGroup(
            self.producer_id, data, rows, self.sequence_ids.finish(), self.messages, self.size_bytes,
            self.largest_bytes, self.flags, self.is_rising,
        )


@cython.final
@cython.internal
@cython.no_gc
cdef class Acks:
    cdef Ack last
    cdef Output entry_ids

    cdef object finish(self):
        cdef bytes packed = self.entry_ids.finish()
        cdef const uint64_t* ids = <const uint64_t*>PyBytes_AS_STRING(packed)
        cdef Py_ssize_t at = 1, count = len(packed) // 8
        while at < count and ids[at] == ids[0] + at:
            at += 1
        request_id = self.last.request_id if self.last.has_request_id else None
        return AckGroup(self.last.consumer_id, self.last.ledger_id, packed, at == count, request_id)


cdef inline bint is_command(Span command, int kind) noexcept:
    return command.size >= 3 and command.at[0] == 8 and command.at[1] == kind and command.at[2] == kind << 3 | DELIMITED


cdef inline bint take_body(Span* command, int kind) noexcept:
    """Leaves the command's one field, if it is encoded as clients encode it."""
    cdef uint64_t size
    if not is_command(command[0], kind):
        return False
    command[0] = after(command[0], 3)
    return take_varint(command, &size, 5) and size == <uint64_t>command.size and command.at[-1] != 0


cdef bint read_send(Span command, Span entry, Send* send, Header* header) noexcept:
    """Whether this is an ordinary send."""
    cdef Field field
    cdef uint64_t values[7]  # By field number.
    cdef unsigned present = 0
    if not take_body(&command, SEND):
        return False
    memset(values, 0, sizeof(values))
    while command.size:
        if not take_field(&command, &field, 0):
            return False
        if field.tag & 7 == VARINT and field.tag >> 3 < 7:
            values[field.tag >> 3] = field.number
            present |= 1U << (field.tag >> 3)
    if present & 0b110 != 0b110 or values[4] or values[5] or not read_header(entry, header):
        return False
    send.producer_id, send.ids[0], send.ids[1] = values[1], <int64_t>values[2], <int64_t>values[6]
    return not header.has_checksum or crc32c_extend(0, entry.at + 6, entry.size - 6) == big_endian(entry.at + 2)


cdef inline bint read_whole_id(Span fields, int64_t* ledger_id, int64_t* entry_id) noexcept:
    """Whether a message id is valid, and names a whole entry."""
    cdef Field field
    cdef bint has_ledger = False
    entry_id[0] = -1
    while fields.size:
        if not take_field(&fields, &field, 1):
            return False
        if field.tag == 1 << 3 | VARINT:
            ledger_id[0], has_ledger = <int64_t>field.number, True
        elif field.tag == 2 << 3 | VARINT:
            entry_id[0] = <int64_t>field.number
        elif field.tag == 5 << 3 | VARINT or (field.tag == 5 << 3 | DELIMITED and field.content.size):
            return False
    return has_ledger and entry_id[0] >= 0


cdef bint read_ack(Span command, Ack* ack, Output entry_ids) except -1:
    """Whether this is an ordinary ack. If so, `entry_ids` holds its ids and nothing else."""
    cdef Field field
    cdef uint64_t values[9]  # By field number.
    cdef unsigned present = 0
    cdef int64_t ledger_id = 0, entry_id
    if not take_body(&command, ACK):
        return False
    memset(values, 0, sizeof(values))
    entry_ids.size = 0
    while command.size:
        if not take_field(&command, &field, 0):
            return False
        if field.tag & 7 == VARINT and field.tag >> 3 < 9:
            values[field.tag >> 3] = field.number
            present |= 1U << (field.tag >> 3)
        elif field.tag == 3 << 3 | DELIMITED:
            if not read_whole_id(field.content, &ledger_id, &entry_id) or (entry_ids.size and ledger_id != ack.ledger_id):
                return False
            ack.ledger_id = ledger_id
            entry_ids.add(&entry_id, 8)
    ack.consumer_id, ack.request_id, ack.has_request_id = values[1], values[8], present >> 8 & 1
    return present & 0b10110 == 0b110 and entry_ids.size != 0 and not (values[2] or values[6] or values[7])


def scan_frames(bytes data not None, uint64_t max_frame_bytes):
    cdef Span whole = span_of(data), rest = whole, command, entry
    cdef list found = []
    cdef dict open_sends = {}, open_acks = {}
    cdef Output entry_ids = new_output()
    cdef Sends sends = None
    cdef Acks acks
    cdef int64_t size, command_size
    cdef Header header
    cdef Send send
    cdef Ack ack
    while rest.size >= 8:
        size, command_size = big_endian(rest.at), big_endian(rest.at + 4)
        if <uint64_t>size > max_frame_bytes or command_size + 4 > size or size + 4 > rest.size:
            break
        command, entry = Span(rest.at + 8, command_size), Span(rest.at + 8 + command_size, size - 4 - command_size)
        rest = after(rest, 4 + size)
        if read_send(command, entry, &send, &header):
            if sends is None or sends.producer_id != send.producer_id:
                sends = open_sends.get(send.producer_id)
            if sends is None:
                sends = open_sends[send.producer_id] = Sends.__new__(Sends)
                sends.producer_id, sends.rows, sends.sequence_ids = send.producer_id, new_output(), new_output()
                found.append(sends)
            sends.add(&send, &header, row_of(whole, entry, &header))
        elif read_ack(command, &ack, entry_ids):
            acks = open_acks.get(ack.consumer_id)
            if acks is None or acks.last.ledger_id != ack.ledger_id:
                acks = open_acks[ack.consumer_id] = Acks.__new__(Acks)
                acks.entry_ids = new_output()
                found.append(acks)
            acks.last = ack
            acks.entry_ids.add(content_of(entry_ids.value), entry_ids.size)
            if ack.has_request_id:
                del open_acks[ack.consumer_id]
        else:
            found.append((copy_of(command), copy_of(entry)))
            if not is_command(command, FLOW):
                open_acks.clear()
                if not is_command(command, ACK):
                    open_sends.clear()
                    sends = None
    return [finished(each, data) for each in found], rest.at - whole.at


cdef inline object finished(object found, bytes data):
    if type(found) is Sends:
        return (<Sends>found).finish(data)
    return (<Acks>found).finish() if type(found) is Acks else found
