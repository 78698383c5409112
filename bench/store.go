package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mangrove-sp/mangrove/pubsub"
)

func storeRows() []row {
	j := feed("tcp", 1)
	j.Count = 11_000_000 // nearly the store's bound, so that a subscriber that lags loses nothing
	ours := func(name, api string, change func(*job)) contender {
		c := j.by("ours", name, change)
		c.job.API = api
		return c
	}
	live := func(j *job) { j.Stored = true }
	replay := func(j *job) { j.Stored, j.Replay = true, true }
	jetStream := j.by("jetstream", "JetStream", func(j *job) { j.URL, j.Count = "nats", 100_000 })
	jetStream.tunings = [][2]int{{1024}, {16384}}
	crowd := func(name string, count int) contender {
		return ours(name, "Scan", func(j *job) { j.Stored, j.Replay, j.Subscribers, j.Count = true, true, 100, count })
	}
	reopen := func(name string, retain bool) contender {
		return j.by("reopen", name, func(j *job) { j.Stored, j.Retain, j.Count = true, retain, 11_500_000 })
	}
	return []row{
		rate("store", "The feed through a store", []contender{
			ours("Scan, stored", "Scan", live), ours("Scan, replayed", "Scan", replay), ours("Scan", "Scan", nil),
			ours("Messages, stored", "Messages", live), ours("Messages", "Messages", nil),
		}, append(alone(j.by("disk", "bare disk", nil)), jetStream),
			atLeast("Scan, stored", 0.5, "Scan"), atLeast("Scan, stored", 0, "bare disk"), atLeast("Messages, stored", 0.5, "Messages"), atLeast("Messages, stored", 20, "JetStream"),
			atLeast("Scan, replayed", 1, "Scan, stored"), atLeast("Scan, replayed", 0, "Scan")),
		{
			name: "reopen", title: "Opening a store of 1 GiB that was not closed, from a cold cache", metrics: []string{"ms"},
			contenders: alone(reopen("plain", false), reopen("with Retain", true)),
			targets:    []target{{"plain", "", "ms", 1000}, {"with Retain", "", "ms", 1000}},
		},
		{
			name: "store-memory", title: "A publisher's memory while 100 subscribers replay from different places", metrics: []string{"sender MiB"},
			contenders: []contender{crowd("100 MiB", 1_100_000), crowd("1,000 MiB", 11_000_000)},
			targets:    []target{{"1,000 MiB", "100 MiB", "sender MiB", 1.25}},
		},
	}
}

func (j *job) store() string { return filepath.Join(j.Certs, "store") }

// bareDisk is the limit: the feed's bytes in large writes to one file, and a sync.
func bareDisk(j *job) (result, error) {
	const frame = 8 + 20 + 1 + 64 // on average
	file, err := os.Create(j.store())
	start, block := time.Now(), bytes.Repeat([]byte("x"), 256<<10)
	for left := j.Count * frame; left > 0 && err == nil; left -= len(block) {
		_, err = file.Write(block)
	}
	err = errors.Join(err, file.Sync())
	return result{"rate": float64(j.Count) / time.Since(start).Seconds()}, err
}

// stretch returns the first message of a subscriber, and how many it reads.
func (j *job) stretch(subscriber int) (first, count int) {
	if j.Replay && j.Subscribers > 1 {
		count = min(j.Count, 100_000)
		return subscriber * (j.Count - count) / j.Subscribers, count
	}
	return 0, j.Count
}

// filled returns a publisher whose store has the job's messages, and that nobody can reach yet.
func filled(j *job, cfg pubsub.Config) (*pubsub.Publisher, error) {
	pub, err := cfg.NewPublisher(ctx, "mem://filling")
	if err != nil {
		return nil, err
	}
	return pub, errors.Join(j.publish(0, func(topic string, payload []byte) error { return pub.Publish(ctx, topic, payload) }), pub.Flush(ctx))
}

// reopen copies a store that is in use, as a kill would leave it, and times its opening.
func reopen(j *job) (result, error) {
	cfg, err := j.config()
	if err != nil {
		return nil, err
	}
	if _, err = filled(j, cfg); err != nil {
		return nil, err
	}
	files, _ := filepath.Glob(filepath.Join(cfg.Store, "*")) // the pattern is well formed
	cfg.Store = cfg.Store + "-killed"
	defer os.RemoveAll(cfg.Store)
	err = os.Mkdir(cfg.Store, 0o700)
	for _, path := range files {
		if file, gone := os.Open(path); gone == nil && filepath.Ext(path) != ".lock" {
			err = errors.Join(err, os.Link(path, filepath.Join(cfg.Store, filepath.Base(path))), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
		}
	}
	if err != nil {
		return nil, err
	}
	start := time.Now()
	pub, err := cfg.NewPublisher(ctx, "mem://reopened")
	r := result{"ms": time.Since(start).Seconds() * 1000}
	if err != nil {
		return nil, err
	}
	sub, err := pubsub.Config{Start: pubsub.AtSeq(uint64(j.Count))}.NewSubscriber(ctx, pub.Addr())
	if err != nil {
		return nil, err
	}
	for m := (pubsub.Message{}); err == nil && m.Seq < uint64(j.Count); { // any retained values come first
		m, err = sub.Recv(ctx)
	}
	return r, err
}
