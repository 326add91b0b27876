package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

const bucketsPerDoubling = 32

// latencies counts in buckets that are about 2% wide, so a long run needs no more memory than a short one.
type latencies struct {
	count   atomic.Int64
	buckets [64 * bucketsPerDoubling]atomic.Int64
}

func (l *latencies) add(took time.Duration) {
	l.buckets[int(math.Log2(float64(max(took, 1)))*bucketsPerDoubling)].Add(1)
	l.count.Add(1)
}

func (l *latencies) summary() map[string]float64 {
	found := map[string]float64{"count": float64(l.count.Load())}
	for name, share := range map[string]float64{"p50Ms": 0.5, "p99Ms": 0.99, "p999Ms": 0.999, "maxMs": 1} {
		for index, seen := 0, 0.0; seen < share*found["count"]; index++ {
			seen += float64(l.buckets[index].Load())
			found[name] = math.Exp2((float64(index)+0.5)/bucketsPerDoubling) / 1e6
		}
	}
	return found
}

// generateLoad prints one line of JSON: the times to each receipt and to each delivery, and the seconds that each took.
func generateLoad(client pulsar.Client) {
	var receipts, deliveries latencies
	var failures atomic.Int64
	origin := time.Now()
	receiving, stopReceiving := context.WithCancel(context.Background())
	receivers := receive(receiving, client, false, func(_ string, message pulsar.Message) func() {
		digits, _, _ := bytes.Cut(message.Payload(), []byte(" "))
		deliveries.add(time.Since(origin) - time.Duration(must(strconv.ParseInt(string(digits), 10, 64))))
		return func() {}
	})
	producer := newProducer(client)
	start := time.Now()
	sending, stopSending := context.WithTimeout(context.Background(), *load)
	defer stopSending()
	send(sending, producer, func(_ int, due time.Time) (string, func(pulsar.MessageID, error)) {
		return strconv.FormatInt(int64(due.Sub(origin)), 10), func(_ pulsar.MessageID, err error) {
			if err != nil {
				failures.Add(1)
			} else {
				receipts.add(time.Since(due))
			}
		}
	})
	sendSeconds := time.Since(start).Seconds()
	due := receipts.count.Load() * int64(bytes.Count([]byte(*subscriptions), []byte(":")))
	for deadline := time.Now().Add(time.Minute); deliveries.count.Load() < due && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	receiveSeconds := time.Since(start).Seconds()
	stopReceiving()
	receivers.Wait()
	fmt.Println(string(must(json.Marshal(map[string]any{
		"receipts": receipts.summary(), "deliveries": deliveries.summary(), "failures": failures.Load(),
		"sendSeconds": sendSeconds, "receiveSeconds": receiveSeconds,
	}))))
}
