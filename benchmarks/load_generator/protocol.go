// The few commands of Pulsar's protocol that the generator needs, written and read with no protobuf library.
// Nothing that runs for each message allocates. src/turnout/protocol/pb has the fields' names.

package main

import (
	"encoding/binary"
	"hash/crc32"
)

// A command's type, which is also the number of its field in BaseCommand.
type command int

const (
	cmdConnect              command = 2
	cmdConnected            command = 3
	cmdSubscribe            command = 4
	cmdProducer             command = 5
	cmdSend                 command = 6
	cmdSendReceipt          command = 7
	cmdMessage              command = 9
	cmdAck                  command = 10
	cmdFlow                 command = 11
	cmdSuccess              command = 13
	cmdProducerSuccess      command = 17
	cmdPing                 command = 18
	cmdPong                 command = 19
	cmdLookup               command = 23
	cmdLookupResponse       command = 24
	cmdActiveConsumerChange command = 31
)

const (
	exclusive = 0
	shared    = 1
	keyShared = 3
)

var subscriptionTypes = map[string]uint64{"Exclusive": exclusive, "Shared": shared, "Key_Shared": keyShared}

// An entry is a magic number, a checksum of all that follows it, the metadata's size, the metadata and the payload.
const (
	checksumAt     = 2
	metadataSizeAt = 6
	metadataAt     = 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// fields is an encoded protobuf message. Its methods append, as the built-in function does.
type fields []byte

func (f fields) number(field int, value uint64) fields {
	return binary.AppendUvarint(binary.AppendUvarint(f, uint64(field<<3)), value)
}

func (f fields) bytes(field int, value []byte) fields {
	return append(binary.AppendUvarint(binary.AppendUvarint(f, uint64(field<<3|2)), uint64(len(value))), value...)
}

func (f fields) text(field int, value string) fields {
	return f.bytes(field, []byte(value))
}

// find returns a field's number, or its length and content. An absent field is zero and empty.
func (f fields) find(field int) (uint64, fields) {
	for len(f) > 0 {
		tag, tagSize := binary.Uvarint(f)
		value, valueSize := binary.Uvarint(f[tagSize:])
		var content fields
		if f = f[tagSize+valueSize:]; tag&7 == 2 {
			content, f = f[:value], f[value:]
		}
		if int(tag>>3) == field {
			return value, content
		}
	}
	return 0, nil
}

func (f fields) numberOf(field int) uint64 {
	value, _ := f.find(field)
	return value
}

func (f fields) bytesOf(field int) fields {
	_, content := f.find(field)
	return content
}

func appendCommand(to []byte, kind command, body fields) []byte {
	at := len(to)
	to = fields(append(to, 0, 0, 0, 0, 0, 0, 0, 0)).number(1, uint64(kind)).bytes(int(kind), body)
	binary.BigEndian.PutUint32(to[at:], uint32(len(to)-at-4))
	binary.BigEndian.PutUint32(to[at+4:], uint32(len(to)-at-8))
	return to
}

func appendSend(to []byte, body, metadata fields, payload []byte) []byte {
	frameAt := len(to)
	to = appendCommand(to, cmdSend, body)
	entryAt := len(to)
	to = binary.BigEndian.AppendUint32(append(to, 0x0e, 0x01, 0, 0, 0, 0), uint32(len(metadata)))
	to = append(append(to, metadata...), payload...)
	binary.BigEndian.PutUint32(to[entryAt+checksumAt:], crc32.Checksum(to[entryAt+metadataSizeAt:], castagnoli))
	binary.BigEndian.PutUint32(to[frameAt:], uint32(len(to)-frameAt-4))
	return to
}

func appendFlow(to []byte, consumer, permits int) []byte {
	var body [24]byte
	return appendCommand(to, cmdFlow, fields(body[:0]).number(1, uint64(consumer)).number(2, uint64(permits)))
}

func hasSoundChecksum(entry []byte) bool {
	return crc32.Checksum(entry[metadataSizeAt:], castagnoli) == binary.BigEndian.Uint32(entry[checksumAt:])
}

func sequenceIDOf(entry []byte) uint64 {
	return fields(entry[metadataAt : metadataAt+binary.BigEndian.Uint32(entry[metadataSizeAt:])]).numberOf(2)
}

// batchPayload returns what follows an entry's metadata. In a batch, each message has metadata of its own.
func batchPayload(messages, size int) (payload []byte) {
	if messages == 1 {
		return make([]byte, size)
	}
	metadata := fields(nil).number(3, uint64(size))
	for range messages {
		payload = append(binary.BigEndian.AppendUint32(payload, uint32(len(metadata))), metadata...)
		payload = append(payload, make([]byte, size)...)
	}
	return payload
}
