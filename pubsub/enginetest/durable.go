package enginetest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/pubsub"
)

// RunDurable runs the further cases for a stream that is stored. setup is as for [Run], and
// must give a stream that is new, and that outlasts its publishers.
func RunDurable(t *testing.T, setup func(t *testing.T) (cfg pubsub.Config, url string)) {
	run(t, setup, []test{
		{"NumbersOutliveThePublisher", restart},
		{"Start", start},
		{"ANameKeepsItsPlace", named},
		{"ANameHasOneSubscriber", rivals},
		{"ManualAck", manualAck},
		{"DrainGivesBack", drain},
		{"TheBoundIsACountedGap", bound},
	})
}

// fill publishes the messages with these numbers, each of which has its number as its payload.
func (r *rig) fill(first, last int) {
	r.Helper()
	for n := first; n <= last; n++ {
		r.publish("n", fmt.Sprint(n))
	}
	r.ok(r.pub.Flush(r.ctx))
}

func (r *rig) reader(name string, start pubsub.Start, patterns ...string) *pubsub.Subscriber {
	r.Helper()
	own := *r
	own.cfg.Name, own.cfg.Start = name, start
	return own.subscriber(patterns...)
}

func (r *rig) numbers(sub *pubsub.Subscriber, first, last int) (all []pubsub.Message) {
	r.Helper()
	for n := first; n <= last; n++ {
		m, err := sub.Recv(r.ctx)
		if r.ok(err); m.Seq != uint64(n) || string(m.Payload) != fmt.Sprint(n) || m.Peer.Stream == "" {
			r.Fatalf("got %q with the number %d in the stream %q, want %d", m.Payload, m.Seq, m.Peer.Stream, n)
		}
		all = append(all, m)
	}
	return all
}

func (r *rig) gap(sub *pubsub.Subscriber) (missed int) {
	r.Helper()
	_, err := sub.Recv(r.ctx)
	r.is(err, pubsub.ErrGap)
	gap, _ := errors.AsType[*pubsub.GapError](err)
	return int(gap.Missed)
}

func restart(r *rig) {
	sub := r.subscriber()
	r.publisher(1)
	r.fill(1, 100)
	before := r.numbers(sub, 1, 50)[0]
	r.ok(r.pub.Close())
	r.publisher(0)
	r.fill(101, 200)
	if after := r.numbers(sub, 51, 200)[149]; after.Peer.Stream != before.Peer.Stream {
		r.Fatalf("the stream was %q, and is %q", before.Peer.Stream, after.Peer.Stream)
	}
}

func start(r *rig) {
	r.publisher(0)
	r.fill(1, 10)
	time.Sleep(5 * time.Millisecond) // so that clocks can tell the two apart
	between := time.Now()
	time.Sleep(5 * time.Millisecond)
	r.fill(11, 20)
	subs := map[*pubsub.Subscriber]int{}
	for start, first := range map[pubsub.Start]int{
		{}: 21, pubsub.Oldest: 1, pubsub.AtSeq(7): 7, pubsub.AtSeq(21): 21,
		pubsub.AtTime(between): 11, pubsub.AtTime(between.Add(-time.Hour)): 1, pubsub.AtTime(between.Add(time.Hour)): 21,
	} {
		subs[r.reader("", start)] = first
	}
	beyond := r.reader("", pubsub.AtSeq(22))
	r.ok(r.pub.WaitSubscribers(r.ctx, len(subs)+1))
	r.fill(21, 30)
	for sub, first := range subs {
		r.numbers(sub, first, 30)
	}
	r.gap(beyond)
	r.numbers(beyond, 21, 30)
}

func named(r *rig) {
	const name = "a name: späce.*"
	r.publisher(0)
	sub := r.reader(name, pubsub.Start{})
	r.ok(r.pub.WaitSubscribers(r.ctx, 1))
	r.ok(sub.Close()) // it has a place before it has taken anything
	r.fill(1, 3000)
	for first := 1; first < 3000; first += 1000 {
		sub = r.reader(name, pubsub.AtSeq(5))
		r.numbers(sub, first, first+999)
		r.ok(sub.Close())
		r.ok(r.pub.Close())
		r.publisher(0)
	}
	r.numbers(r.reader("another", pubsub.AtSeq(5)), 5, 6)
}

func rivals(r *rig) {
	r.publisher(0)
	r.fill(1, 10)
	first := r.reader("billing", pubsub.Oldest)
	r.numbers(first, 1, 4)
	second := r.reader("billing", pubsub.Oldest)
	for told := false; !told; {
		short, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
		_, err := second.Recv(short)
		cancel()
		r.is(err, context.DeadlineExceeded)
		r.ok(r.ctx.Err())
		told = strings.Contains(err.Error(), "billing")
	}
	r.ok(first.Close())
	r.numbers(second, 5, 10)
}

func manualAck(r *rig) {
	r.cfg.ManualAck = true
	r.publisher(0)
	r.fill(1, 10)
	sub := r.reader("pool", pubsub.Oldest)
	m := r.numbers(sub, 1, 8)
	sub.Ack(m[2], m[0], m[1], m[4])
	r.ok(sub.Close())
	r.numbers(r.reader("pool", pubsub.Oldest), 4, 10)
}

func drain(r *rig) {
	r.publisher(0)
	r.fill(1, 5000)
	sub, last := r.reader("deploy", pubsub.Oldest), 0
	for m, err := range sub.Messages(r.ctx) {
		if r.ok(err); m.Seq != uint64(last+1) {
			r.Fatalf("got %d after %d", m.Seq, last)
		} else if last++; last == 10 {
			sub.Drain()
		}
	}
	r.ok(sub.Close())
	r.fill(5001, 5001)
	r.numbers(r.reader("deploy", pubsub.Oldest), last+1, 5001)
}

func bound(r *rig) {
	const count = 20_000
	r.cfg.StoreBytes = 64 << 10
	r.publisher(0)
	r.fill(1, 10)
	sub := r.reader("late", pubsub.Oldest)
	r.numbers(sub, 1, 10)
	r.ok(sub.Close())
	r.fill(11, count)
	r.ok(r.pub.Close())
	r.publisher(0)
	sub = r.reader("late", pubsub.Oldest)
	missed := r.gap(sub)
	r.numbers(sub, 11+missed, count)
}
