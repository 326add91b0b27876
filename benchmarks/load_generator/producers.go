// The producers on one broker: what they send, and the check of each receipt.

package main

import (
	"fmt"
	"log"
	"math"
	"time"
)

const (
	producerName = "load"
	writeBytes   = 64 << 10
	keyCount     = 997
	// The producers stay within this many windows of the consumers, so that those are served from the broker's cache.
	windowsAhead = 4
)

// producers has one producer for each topic, all on one connection. They send in turn, and a producer's id is its
// topic's index. So the number of an entry, counted over all of them, gives its producer and its sequence id.
type producers struct {
	*options
	connection *connection
	progress   *progress
	count      int64
	sent       int64
	payload    []byte
	keys       [][]byte
	resent     chan bool // For each receipt of a resend, whether the entry was stored again.

	body, metadata fields // These are reused for each send.
}

func openProducers(o *options, url string, topics []string, progress *progress) *producers {
	c := dial(url, o.trustPath)
	for id, topic := range topics {
		request := fields(nil).text(1, topic).number(2, uint64(id)).number(3, c.newRequestID()).text(4, producerName)
		c.call(cmdProducer, request, cmdProducerSuccess)
	}
	p := &producers{options: o, connection: c, progress: progress, count: int64(len(topics)), resent: make(chan bool)}
	p.payload = batchPayload(o.batch, o.size)
	if o.subscriptionType == keyShared {
		for key := range keyCount {
			p.keys = append(p.keys, fmt.Appendf(nil, "%03d", key))
		}
	}
	go p.readReceipts()
	return p
}

// sendUntil keeps the window full, and returns when every entry has its receipt.
func (p *producers) sendUntil(deadline time.Time) {
	window := max(int64(p.window/p.batch)*p.count/int64(p.topics), p.count, 8)
	unconfirmed := func() int64 { return p.sent - p.progress.confirmed.Load() }
	hasRoom := func() bool {
		undelivered := p.sent - p.progress.delivered.Load()/int64(p.subscriptions)
		return unconfirmed() < window && (p.onlySend || undelivered < windowsAhead*window)
	}
	var frames []byte
	for now := time.Now(); now.Before(deadline); now = time.Now() {
		p.progress.waitUntil(hasRoom)
		publishTime := uint64(now.UnixMilli())
		for frames = frames[:0]; unconfirmed() < window && len(frames) < writeBytes; p.sent++ {
			frames = p.appendEntry(frames, p.sent, publishTime)
		}
		p.connection.write(frames)
	}
	p.progress.waitUntil(func() bool { return unconfirmed() == 0 })
}

func (p *producers) appendEntry(to []byte, number int64, publishTime uint64) []byte {
	producer, index := uint64(number%p.count), uint64(number/p.count)
	sequenceID := index * uint64(p.batch)
	body := p.body[:0].number(1, producer).number(2, sequenceID)
	metadata := p.metadata[:0].text(1, producerName).number(2, sequenceID).number(3, publishTime)
	if p.keys != nil {
		metadata = metadata.bytes(6, p.keys[index%keyCount])
	}
	if metadata = metadata.number(9, uint64(len(p.payload))); p.batch > 1 {
		body, metadata = body.number(3, uint64(p.batch)), metadata.number(11, uint64(p.batch))
	}
	p.body, p.metadata = body, metadata
	return appendSend(to, body, metadata, p.payload)
}

// checkDeduplication sends the first entry again. The receipt of a duplicate has -1 for its entry id.
func (p *producers) checkDeduplication() {
	p.connection.write(p.appendEntry(nil, 0, uint64(time.Now().UnixMilli())))
	if <-p.resent {
		log.Fatal("deduplication is off: a resend was stored again")
	}
}

func (p *producers) readReceipts() {
	next, batch := make([]uint64, p.count), uint64(p.batch)
	for unreported := int64(0); ; {
		switch kind, body, _ := p.connection.next(); kind {
		case cmdSendReceipt:
			producer, sequenceID := body.numberOf(1), body.numberOf(2)
			if sequenceID == next[producer] {
				next[producer] += batch
				unreported++
			} else if p.deduplicated && sequenceID == 0 {
				p.resent <- body.bytesOf(3).numberOf(2) != math.MaxUint64
			} else {
				log.Fatalf("producer %d got the receipt for %d in place of %d", producer, sequenceID, next[producer])
			}
		case cmdPing:
		default:
			log.Fatalf("the producers got command %d: %q", kind, body)
		}
		if unreported >= reportEvery || p.connection.mayBlock() {
			p.progress.add(&p.progress.confirmed, unreported)
			unreported = 0
		}
	}
}
