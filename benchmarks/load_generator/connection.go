// A connection to one broker, and the lookup of a topic's broker.

package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"log"
	"net"
	"os"
	"strings"
)

const (
	protocolVersion = 19
	readBufferBytes = 1 << 20 // No frame may be larger.
)

// A connection has one reader. What next returns lies in the read buffer, and is valid until the next call.
type connection struct {
	socket     net.Conn
	buffer     *bufio.Reader
	frameBytes int // The size of the frame that was returned last, which is still in the buffer.
	requests   uint64
}

func dial(url, trustPath string) *connection {
	scheme, address, _ := strings.Cut(url, "://")
	var socket net.Conn
	var err error
	if scheme == "pulsar+ssl" {
		socket, err = tls.Dial("tcp", address, &tls.Config{RootCAs: authorities(trustPath)})
	} else {
		socket, err = net.Dial("tcp", address)
	}
	if err != nil {
		log.Fatalf("cannot connect to %s: %v", url, err)
	}
	c := &connection{socket: socket, buffer: bufio.NewReaderSize(socket, readBufferBytes)}
	c.call(cmdConnect, fields(nil).text(1, "load-generator").number(4, protocolVersion), cmdConnected)
	return c
}

func authorities(path string) *x509.CertPool {
	pem, err := os.ReadFile(path)
	if err != nil {
		log.Fatalf("TLS needs the authority's certificate in -trust: %v", err)
	}
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(pem)
	return pool
}

func (c *connection) write(frames []byte) {
	if _, err := c.socket.Write(frames); err != nil {
		log.Fatal("cannot write to the broker: ", err)
	}
}

// next returns the next command. It has already answered a ping.
func (c *connection) next() (kind command, body fields, entry []byte) {
	c.buffer.Discard(c.frameBytes)
	frame, err := c.buffer.Peek(4)
	if err == nil {
		c.frameBytes = 4 + int(binary.BigEndian.Uint32(frame))
		frame, err = c.buffer.Peek(c.frameBytes)
	}
	if err != nil {
		log.Fatal("cannot read from the broker: ", err)
	}
	entryAt := 8 + binary.BigEndian.Uint32(frame[4:])
	base := fields(frame[8:entryAt])
	if kind = command(base.numberOf(1)); kind == cmdPing {
		c.write(appendCommand(nil, cmdPong, nil))
	}
	return kind, base.bytesOf(int(kind)), frame[entryAt:]
}

// mayBlock says whether the next call of next may have to wait for the broker.
func (c *connection) mayBlock() bool {
	return c.buffer.Buffered() == c.frameBytes
}

func (c *connection) newRequestID() uint64 {
	c.requests++
	return c.requests
}

func (c *connection) call(kind command, body fields, wanted command) fields {
	c.write(appendCommand(nil, kind, body))
	for {
		switch got, reply, _ := c.next(); got {
		case wanted:
			return reply
		case cmdPing, cmdActiveConsumerChange:
		default:
			log.Fatalf("command %d was answered with command %d: %q", kind, got, reply)
		}
	}
}

// topicsByBroker looks each topic up, and returns them by the URL of their broker.
func topicsByBroker(serviceURL, trustPath string, topics []string) map[string][]string {
	const redirect, failed = 0, 2
	urlField := 1
	if strings.HasPrefix(serviceURL, "pulsar+ssl:") {
		urlField = 2
	}
	connections, found := map[string]*connection{}, map[string][]string{}
	for _, topic := range topics {
		url, outcome, authoritative := serviceURL, uint64(redirect), uint64(0)
		for outcome == redirect {
			if connections[url] == nil {
				connections[url] = dial(url, trustPath)
				defer connections[url].socket.Close()
			}
			c := connections[url]
			request := fields(nil).text(1, topic).number(2, c.newRequestID()).number(3, authoritative)
			reply := c.call(cmdLookup, request, cmdLookupResponse)
			if url, outcome, authoritative = string(reply.bytesOf(urlField)), reply.numberOf(3), reply.numberOf(5); outcome == failed {
				log.Fatalf("cannot look up %s: %s", topic, reply.bytesOf(7))
			}
		}
		found[url] = append(found[url], topic)
	}
	return found
}
