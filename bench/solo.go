package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mangrove-sp/mangrove/batch"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/testkit/procstat"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/workers"
)

// solos are the jobs that take one process.
var solos = map[string]func(*job) (result, error){
	"ours": bothEnds, "channel": bothEnds,
	"idle": idlePeers, "reopen": reopen, "disk": bareDisk, "pool": pool, "goroutines": goroutines, "batcher": batcher,
}

// bothEnds times from the first Publish. "sent" is the rate up to the end of
// the flush, and "rate" up to the last receipt.
func bothEnds(j *job) (result, error) {
	open := libs[j.Lib]
	if j.Lib == "channel" {
		open = channels(j)
	}
	ends := make([]end, j.Subscribers)
	for i := range ends {
		var err error
		if ends[i], err = open(j, false); err != nil {
			return nil, err
		}
	}
	out, err := open(j, true)
	if err != nil {
		return nil, err
	}
	received := command.Background(func() error {
		_, err := drain(j, ends)
		return err
	})
	start := time.Now()
	if err := errors.Join(out.publish(j, 0), out.flush()); err != nil {
		return nil, err
	}
	sent := time.Since(start)
	err = <-received
	return result{"sent": float64(j.Count) / sent.Seconds(), "rate": float64(j.Count*j.Subscribers) / time.Since(start).Seconds()}, err
}

// channels is a buffered channel for each subscriber. All share one copy of a
// payload, which the sender needs because it reuses its own.
func channels(j *job) func(*job, bool) (end, error) {
	var all []chan pubsub.Message
	return func(_ *job, sending bool) (end, error) {
		if !sending {
			ch := make(chan pubsub.Message, j.Queue)
			all = append(all, ch)
			return end{recv: func() ([]byte, error) { return (<-ch).Payload, nil }}, nil
		}
		return end{flush: func() error { return nil }, send: func(topic string, payload []byte) error {
			m := pubsub.Message{Topic: topic, Payload: bytes.Clone(payload)}
			for _, ch := range all {
				ch <- m
			}
			return nil
		}}, nil
	}
}

// idlePeers measures what a publisher keeps for peers that have been sent one
// message, and its CPU while nothing happens. The bare connections that stand
// for the peers are in the figure too.
func idlePeers(j *job) (result, error) {
	pub, err := pubsub.NewPublisher(ctx, j.URL)
	if err != nil {
		return nil, err
	}
	debug.FreeOSMemory()
	before := procstat.Memory(os.Getpid())
	crowd := *j
	crowd.Lib, crowd.API, crowd.URL, crowd.Interval, crowd.Count = "ours", "Scan", pub.Addr(), 0, 2
	subscribers, err := new(lab).start(ctx, "receive", crowd)
	if err != nil {
		return nil, err
	}
	defer kill(subscribers.cmd)
	if err := errors.Join(pub.WaitSubscribers(ctx, j.Subscribers), pub.Publish(ctx, "t", nil), pub.WaitTaken(ctx)); err != nil {
		return nil, err
	}
	spent := spend(1)
	time.Sleep(j.Interval) // two rounds of heartbeats
	r := spent(result{})
	debug.FreeOSMemory()
	r["KiB/peer"] = float64(procstat.Memory(os.Getpid())-before) / 1024 / float64(j.Subscribers)
	return r, nil
}

// summed checks that every one of the numbers below Count was handled.
func summed(j *job, start time.Time, sum *atomic.Int64, err error) (result, error) {
	if want := int64(j.Count) * int64(j.Count-1) / 2; err == nil && sum.Load() != want {
		err = fmt.Errorf("the sum is %d instead of %d", sum.Load(), want)
	}
	return result{"rate": float64(j.Count) / time.Since(start).Seconds()}, err
}

func pool(j *job) (_ result, err error) {
	var sum atomic.Int64
	cfg, keys := workers.Config[int]{}, j.topics()
	if j.Topics > 1 {
		cfg.Key = func(i int) string { return keys[i%len(keys)] }
	}
	start := time.Now()
	p := workers.New(ctx, cfg, func(_ context.Context, i int) error {
		sum.Add(int64(i))
		return nil
	})
	for i := 0; i < j.Count && err == nil; i++ {
		err = p.Submit(ctx, i)
	}
	return summed(j, start, &sum, errors.Join(err, p.Close()))
}

func goroutines(j *job) (result, error) {
	var sum atomic.Int64
	var all sync.WaitGroup
	start := time.Now()
	for i := range j.Count {
		all.Go(func() {
			time.Sleep(j.Interval) // the slow work
			sum.Add(int64(i))
		})
	}
	all.Wait()
	return summed(j, start, &sum, nil)
}

func batcher(j *job) (_ result, err error) {
	var sum atomic.Int64
	start := time.Now()
	b := batch.New(ctx, batch.Config{}, func(_ context.Context, items []int) error {
		total := 0
		for _, i := range items {
			total += i
		}
		sum.Add(int64(total))
		return nil
	})
	for i := 0; i < j.Count && err == nil; i++ {
		err = b.Add(ctx, i)
	}
	return summed(j, start, &sum, errors.Join(err, b.Close()))
}
