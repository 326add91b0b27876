// A load generator that writes Pulsar's frames itself, and costs so little that the broker is the limit.
//
// It prints one line of JSON. It exits with 1 unless every message is confirmed, and reaches every subscription once,
// with a sound checksum, in the order that the subscription's type promises. Its topics must be new. It never
// reconnects, so a topic that moves also fails the run.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"sync"
	"syscall"
	"time"
)

const patience = 90 * time.Second

type options struct {
	url, trustPath, prefix           string
	topics, subscriptions, consumers int
	subscriptionType                 uint64
	size, batch, window              int
	duration                         time.Duration
	onlySend, deduplicated, wait     bool
	onlyReceive                      int64
}

func parseOptions() *options {
	o := new(options)
	flag.StringVar(&o.url, "url", "pulsar://127.0.0.1:6650", "the service URL of any broker")
	flag.StringVar(&o.trustPath, "trust", "", "the authority's certificate, for a pulsar+ssl URL")
	flag.StringVar(&o.prefix, "topic", "load", "the prefix of the topics' names")
	flag.IntVar(&o.topics, "topics", 1, "topics, each with one producer")
	flag.IntVar(&o.subscriptions, "subscriptions", 1, "subscriptions of each topic")
	flag.IntVar(&o.consumers, "consumers", 1, "consumers of each subscription")
	kind := flag.String("type", "Exclusive", "Exclusive, Shared or Key_Shared")
	flag.IntVar(&o.size, "size", 100, "bytes in a message")
	flag.IntVar(&o.batch, "batch", 1, "messages in an entry")
	flag.IntVar(&o.window, "window", 5000, "the most messages with no receipt, over all topics")
	flag.DurationVar(&o.duration, "for", 3*time.Second, "how long to send")
	flag.BoolVar(&o.onlySend, "only-send", false, "leave what is sent as a backlog")
	flag.Int64Var(&o.onlyReceive, "only-receive", 0, "send nothing, and receive one topic's backlog of this many messages")
	flag.BoolVar(&o.deduplicated, "deduplicated", false, "fail unless the broker recognises a resend at the end")
	flag.BoolVar(&o.wait, "wait", false, "print 'ready' when the topics are open, and start at a line of input")
	flag.Parse()
	var isKnown bool
	if o.subscriptionType, isKnown = subscriptionTypes[*kind]; !isKnown {
		log.Fatalf("-type must be Exclusive, Shared or Key_Shared, not %q", *kind)
	}
	if o.onlyReceive > 0 && (o.topics > 1 || o.onlySend || o.deduplicated) {
		log.Fatal("-only-receive takes one topic, and neither -only-send nor -deduplicated")
	}
	return o
}

// A brokerLoad is the part of the load whose topics one broker owns. The parts do not wait for each other.
type brokerLoad struct {
	*options
	progress  *progress
	producers *producers
	consumers *consumers
	entries   int64
}

func openLoad(o *options, url string, topics []string) *brokerLoad {
	load := &brokerLoad{options: o, progress: newProgress(), entries: o.onlyReceive / int64(o.batch)}
	load.consumers = openConsumers(o, url, topics, load.progress)
	if o.onlyReceive == 0 {
		load.producers = openProducers(o, url, topics, load.progress)
	}
	return load
}

func (l *brokerLoad) run(began time.Time) {
	stuck := time.AfterFunc(l.duration+patience, func() {
		log.Fatalf("stuck with %d entries confirmed and %d delivered", l.progress.confirmed.Load(), l.progress.delivered.Load())
	})
	defer stuck.Stop()
	if !l.onlySend {
		l.consumers.grantPermits()
	}
	if l.producers != nil {
		l.producers.sendUntil(began.Add(l.duration))
		l.entries = l.producers.sent
	}
	if !l.onlySend {
		l.progress.waitUntil(func() bool { return l.progress.delivered.Load() >= l.entries*int64(l.subscriptions) })
	}
}

func (l *brokerLoad) finish() {
	l.consumers.finish()
	if l.deduplicated {
		l.producers.checkDeduplication()
	}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func main() {
	log.SetFlags(0)
	o := parseOptions()
	var topics []string
	for number := range o.topics {
		topics = append(topics, fmt.Sprintf("persistent://public/default/%s-%d", o.prefix, number))
	}
	var loads []*brokerLoad
	for url, owned := range topicsByBroker(o.url, o.trustPath, topics) {
		loads = append(loads, openLoad(o, url, owned))
	}
	if o.wait {
		fmt.Println("ready")
		bufio.NewReader(os.Stdin).ReadString('\n')
	}

	began, cpuBefore := time.Now(), cpuSeconds()
	var running sync.WaitGroup
	for _, load := range loads {
		running.Go(func() { load.run(began) })
	}
	running.Wait()
	seconds, messages := time.Since(began).Seconds(), int64(0)

	time.AfterFunc(patience, func() { log.Fatal("the broker did not answer after the last message") })
	for _, load := range loads {
		load.finish()
		messages += load.entries * int64(o.batch)
	}
	json.NewEncoder(os.Stdout).Encode(map[string]any{
		"messages": messages, "seconds": seconds, "cpuSeconds": cpuSeconds() - cpuBefore, "brokers": len(loads),
	})
}
