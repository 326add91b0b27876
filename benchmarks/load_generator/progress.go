// The counts by which the producers are held back, and by which a run is known to be complete.

package main

import (
	"sync"
	"sync/atomic"
)

// A reader reports at least this often. A lock for each entry would cost more than reading it.
const reportEvery = 256

// progress counts the entries of one broker. Two readers add to it, and one goroutine waits on it.
type progress struct {
	confirmed atomic.Int64
	delivered atomic.Int64 // Over all subscriptions.
	changed   *sync.Cond
}

func newProgress() *progress {
	return &progress{changed: sync.NewCond(new(sync.Mutex))}
}

func (p *progress) add(counter *atomic.Int64, entries int64) {
	p.changed.L.Lock()
	counter.Add(entries)
	p.changed.L.Unlock()
	p.changed.Signal()
}

func (p *progress) waitUntil(condition func() bool) {
	p.changed.L.Lock()
	for !condition() {
		p.changed.Wait()
	}
	p.changed.L.Unlock()
}
