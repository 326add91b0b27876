// The consumers on one broker: their permits and acks, and the check of each delivery.

package main

import (
	"fmt"
	"log"
)

// A subscription knows which of its topic's entries have come. An entry's index counts from 0 in its topic.
type subscription struct {
	name      string
	kind      uint64
	delivered uint64
	end       uint64   // One more than the highest index so far.
	seen      []uint64 // For Shared, a bit for each index.
	ofKey     []uint64 // For Key_Shared, how many entries of each key have come.
}

// accept says whether an entry comes for the first time, and in the order that the subscription's type promises.
func (s *subscription) accept(index uint64) (isExpected bool) {
	switch s.kind {
	case exclusive:
		isExpected = index == s.delivered
	case keyShared:
		isExpected = index/keyCount == s.ofKey[index%keyCount]
		s.ofKey[index%keyCount]++
	case shared:
		for index/64 >= uint64(len(s.seen)) {
			s.seen = append(s.seen, 0)
		}
		isExpected = s.seen[index/64]&(1<<(index%64)) == 0
		s.seen[index/64] |= 1 << (index % 64)
	}
	s.delivered, s.end = s.delivered+1, max(s.end, index+1)
	return isExpected
}

type consumer struct {
	subscription *subscription
	ack          fields // The next ack command, with the id of each entry since the last.
	permitsUsed  int
}

// consumers has every consumer of one broker's topics, all on one connection. A consumer's id is its index.
type consumers struct {
	*options
	connection *connection
	progress   *progress
	all        []consumer
	permits    int
	frames     []byte
	pong       chan struct{}
}

func openConsumers(o *options, url string, topics []string, progress *progress) *consumers {
	c := &consumers{options: o, connection: dial(url, o.trustPath), progress: progress, pong: make(chan struct{})}
	c.permits = max(1000, 4*o.batch, o.window/o.topics)
	for _, topic := range topics {
		for number := range o.subscriptions {
			name := fmt.Sprintf("s%d", number)
			s := &subscription{name: topic + " " + name, kind: o.subscriptionType, ofKey: make([]uint64, keyCount)}
			for range o.consumers {
				c.subscribe(topic, name, s)
			}
		}
	}
	go c.readMessages()
	return c
}

func (c *consumers) subscribe(topic, name string, s *subscription) {
	const autoSplit = 0
	id := len(c.all)
	request := fields(nil).text(1, topic).text(2, name).number(3, s.kind).number(4, uint64(id))
	request = request.number(5, c.connection.newRequestID()).text(6, fmt.Sprintf("c%d", id))
	if s.kind == keyShared {
		request = request.bytes(17, fields(nil).number(1, autoSplit))
	}
	c.connection.call(cmdSubscribe, request, cmdSuccess)
	c.all = append(c.all, consumer{subscription: s, ack: emptyAck(nil, id)})
}

func emptyAck(buffer fields, consumer int) fields {
	const individual = 0
	return buffer[:0].number(1, uint64(consumer)).number(2, individual)
}

func (c *consumers) grantPermits() {
	var frames []byte
	for id := range c.all {
		frames = appendFlow(frames, id, c.permits)
	}
	c.connection.write(frames)
}

// acknowledge sends acks and permits together and in groups, as the official clients do.
func (c *consumers) acknowledge(id int) {
	one := &c.all[id]
	c.frames = appendFlow(appendCommand(c.frames[:0], cmdAck, one.ack), id, one.permitsUsed)
	one.ack, one.permitsUsed = emptyAck(one.ack, id), 0
	c.connection.write(c.frames)
}

// finish is for when every entry has come. It returns once the broker has read the last acks.
func (c *consumers) finish() {
	for id, one := range c.all {
		if s := one.subscription; s.delivered != s.end {
			log.Fatalf("%s got only %d of its first %d entries", s.name, s.delivered, s.end)
		}
		if one.permitsUsed > 0 {
			c.acknowledge(id)
		}
	}
	c.connection.write(appendCommand(nil, cmdPing, nil))
	<-c.pong
}

func (c *consumers) readMessages() {
	for unreported := int64(0); ; {
		switch kind, body, entry := c.connection.next(); kind {
		case cmdMessage:
			c.receive(int(body.numberOf(1)), body.bytesOf(2), entry)
			unreported++
		case cmdPong:
			close(c.pong)
			return
		case cmdPing, cmdActiveConsumerChange:
		default:
			log.Fatalf("the consumers got command %d: %q", kind, body)
		}
		if unreported >= reportEvery || c.connection.mayBlock() {
			c.progress.add(&c.progress.delivered, unreported)
			unreported = 0
		}
	}
}

func (c *consumers) receive(id int, messageID fields, entry []byte) {
	one := &c.all[id]
	if !hasSoundChecksum(entry) {
		log.Fatalf("%s got an entry with a wrong checksum", one.subscription.name)
	}
	if sequenceID := sequenceIDOf(entry); !one.subscription.accept(sequenceID / uint64(c.batch)) {
		log.Fatalf("%s got %d twice or out of order", one.subscription.name, sequenceID)
	}
	one.ack = one.ack.bytes(3, messageID)
	if one.permitsUsed += c.batch; one.permitsUsed >= c.permits/2 {
		c.acknowledge(id)
	}
}
