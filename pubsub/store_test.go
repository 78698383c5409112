package pubsub_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/store"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/enginetest"
)

func stored(t *testing.T) pubsub.Config {
	cfg := config(t)
	cfg.Store = t.TempDir()
	return cfg
}

func with(cfg pubsub.Config, name string, start pubsub.Start) pubsub.Config {
	cfg.Name, cfg.Start = name, start
	return cfg
}

func shelf(t *testing.T, cfg pubsub.Config) *store.Shelf {
	t.Helper()
	s, err := store.Look(cfg.Store)
	OK(t, err)
	return s
}

func TestTheStoreConforms(t *testing.T) {
	t.Parallel()
	setup := func(t *testing.T) (pubsub.Config, string) {
		cfg := config(t)
		cfg.Store = t.TempDir()
		return cfg, URL(t, "tcp")
	}
	enginetest.Run(t, setup)
	enginetest.RunDurable(t, setup)
}

func TestASubscriberRidesOutRestarts(t *testing.T) {
	Each(t, everywhere, func(t *testing.T, url string) {
		for _, reverse := range []bool{false, true} {
			cfg := stored(t)
			cfg.Reverse, cfg.StallTimeout = reverse, 300*time.Millisecond
			sub := subscriber(t, cfg, url)
			received := Go(t, func() error { return receive(t, sub, 0, 600, MixedSize) })
			for life := range 3 {
				pub := publisher(t, cfg, url)
				if life != 1 { // the second publishes to nobody, and leaves at once
					OK(t, pub.WaitSubscribers(Context(t), 1))
				}
				OK(t, send(t, pub, life*200, life*200+200, MixedSize))
				if life == 2 {
					received()
				}
				OK(t, pub.Shutdown(Within(t, time.Duration(1-life%2)*Patience)))
				if stats := pub.Stats(); stats.Lost+stats.Discarded > 0 {
					t.Errorf("%+v", stats)
				} else if life == 1 {
					time.Sleep(2 * cfg.StallTimeout) // an absence is no gap either
				}
			}
			if OK(t, sub.Close()); sub.Stats().Gaps > 0 {
				t.Errorf("%+v", sub.Stats())
			}
		}
	})
}

func TestALaggardHoldsNobodyUpAndMissesNothing(t *testing.T) {
	Both(t, []string{"tcp", "ipc", "mem"}, func(t *testing.T, url string) {
		const count = 4000
		cfg := stored(t)
		cfg.ResumeBytes, cfg.StallTimeout = 256<<10, time.Second
		pub, laggard := linked(t, cfg, url)
		quick := subscriber(t, cfg, url)
		OK(t, pub.WaitSubscribers(Context(t), 2))
		received := Go(t, func() error { return receive(t, quick, 0, 2*count, MixedSize) })
		OK(t, errors.Join(send(t, pub, 0, count, MixedSize), pub.Flush(Context(t))))
		balanced(t, pub.Stats())
		sent := Go(t, func() error { return send(t, pub, count, 2*count, MixedSize) })
		OK(t, receive(t, laggard, 0, 2*count, MixedSize))
		sent()
		received()
		OK(t, pub.Close())
	})
}

func TestAReplayThroughAFaultyProxy(t *testing.T) {
	t.Parallel()
	cfg := stored(t)
	cfg.ResumeBytes = 256 << 10
	pub := publisher(t, cfg, URL(t, "tcp"))
	OK(t, errors.Join(send(t, pub, 0, 2000, MixedSize), pub.Flush(Context(t))))
	sub := subscriber(t, with(cfg, "", pubsub.Oldest), NewProxy(t, pub.Addr(), 20).URL)
	Go(t, func() error { return send(t, pub, 2000, 4000, MixedSize) })
	OK(t, receive(t, sub, 0, 4000, MixedSize))
}

func TestWhereASubscriberStarts(t *testing.T) {
	t.Parallel()
	cfg, url, ctx := stored(t), URL(t, "tcp"), Context(t)
	cfg.StoreBytes = 1 << 20
	pub := publisher(t, cfg, url)
	early := time.Now()
	var times []time.Time
	for n := 0; n < 3000; n += 100 {
		time.Sleep(time.Millisecond) // so that the clock has moved on
		times = append(times, time.Now())
		OK(t, errors.Join(send(t, pub, n, n+100, sized(500)), pub.Flush(ctx)))
	}
	Eventually(t, "the store is trimmed", func() bool { return shelf(t, cfg).BytesAfter(0) <= cfg.StoreBytes })
	gone, _ := shelf(t, cfg).Span()
	const none, unknown = -1, 0
	cases := []struct {
		start  pubsub.Start
		missed int64
		first  int
	}{
		{pubsub.Start{}, none, 3000}, {pubsub.Oldest, none, int(gone)},
		{pubsub.AtSeq(2345), none, 2344}, {pubsub.AtSeq(3001), none, 3000}, {pubsub.AtSeq(uint64(gone + 1)), none, int(gone)},
		{pubsub.AtSeq(11), gone - 10, int(gone)}, {pubsub.AtSeq(0), gone, int(gone)}, {pubsub.AtSeq(3002), unknown, 3000},
		{pubsub.AtTime(times[17]), none, 1700}, {pubsub.AtTime(times[29]), none, 2900}, {pubsub.AtTime(time.Now().Add(time.Hour)), none, 3000},
		{pubsub.AtTime(early), unknown, int(gone)}, {pubsub.AtTime(time.Time{}), unknown, int(gone)},
	}
	var subs []*pubsub.Subscriber
	for _, c := range cases {
		subs = append(subs, subscriber(t, with(cfg, "", c.start), url))
	}
	OK(t, pub.WaitSubscribers(ctx, len(subs)))
	for i, c := range cases {
		if c.missed != none {
			_ = gapOf(t, subs[i], c.missed)
		}
		if err := receive(t, subs[i], c.first, 3000, sized(500)); err != nil {
			t.Errorf("case %d: %v", i, err)
		}
	}
	// Only now, since one more message may take the oldest ones out of the store.
	OK(t, send(t, pub, 3000, 3001, sized(500)))
	for _, sub := range subs {
		OK(t, receive(t, sub, 3000, 3001, sized(500)))
	}
}

func TestAStartWithoutAStoreIsAGap(t *testing.T) {
	Both(t, []string{"tcp", "mem"}, func(t *testing.T, url string) {
		pub, sub := linked(t, with(config(t), "", pubsub.Oldest), url)
		publish(t, pub, "t", "live")
		Mentions(t, gapOf(t, sub, 0), "can't start where")
		expect(t, sub, "t=live")
	})
}

func TestANamesPlaceOutlivesBothEndsAndWinsOverStart(t *testing.T) {
	Each(t, []string{"tcp", "mem"}, func(t *testing.T, url string) {
		cfg := stored(t)
		for life := range 4 {
			pub := publisher(t, cfg, url)
			OK(t, errors.Join(send(t, pub, life*1000, life*1000+1000, sized(100)), pub.Flush(Context(t))))
			sub := subscriber(t, with(cfg, "service", pubsub.AtSeq(11)), url)
			OK(t, receive(t, sub, 10+life*333, 10+life*333+333, sized(100)))
			if life%2 == 0 {
				sub.Drain()
			}
			OK(t, errors.Join(sub.Close(), pub.Close()))
			if names := shelf(t, cfg).State.Names; len(names) != 1 || names[0].Taken != int64(10+life*333+333) {
				t.Fatalf("%+v", names)
			}
		}
	})
}

func TestANameIsToldWhatHasGoneByAge(t *testing.T) {
	t.Parallel()
	cfg, url := stored(t), URL(t, "mem")
	cfg.StoreAge = 100 * time.Millisecond
	pub, sub := linked(t, with(cfg, "service", pubsub.Start{}), url)
	OK(t, errors.Join(sub.Close(), send(t, pub, 0, 50, sized(100)), pub.Flush(Context(t))))
	Eventually(t, "all has gone", func() bool { before, _ := shelf(t, cfg).Span(); return before == 50 })
	_ = gapOf(t, subscriber(t, with(cfg, "", pubsub.AtSeq(1)), url), 50) // although they are still in memory
	OK(t, pub.Close())
	cfg.StoreAge = 0
	pub, sub = linked(t, with(cfg, "service", pubsub.Start{}), url)
	OK(t, send(t, pub, 50, 51, sized(100)))
	Mentions(t, gapOf(t, sub, 50), "bound")
	OK(t, receive(t, sub, 50, 51, sized(100)))
}

func TestAStoredBacklogLosesNothingAtItsBound(t *testing.T) {
	Both(t, []string{"tcp"}, func(t *testing.T, url string) {
		cfg := stored(t)
		cfg.Backlog, cfg.StoreBytes, cfg.StoreAge = true, 256<<10, time.Millisecond
		sent := 0
		for range 2 { // the second finds it full
			pub := publisher(t, cfg, url)
			sent = fillTo(t, pub, sent, 100*time.Millisecond, func(s pubsub.Stats) bool { return s.WaitingBytes >= cfg.StoreBytes })
			OK(t, errors.Join(pub.Flush(Context(t)), pub.Close()))
			if size := shelf(t, cfg).BytesAfter(0); size < cfg.StoreBytes || size > cfg.StoreBytes*3/2 || pub.Stats().Waiting != int64(sent) {
				t.Fatalf("it has %d bytes: %+v", size, pub.Stats())
			}
		}
		pub, sub := linked(t, cfg, url)
		published := Go(t, func() error { return send(t, pub, sent, 3000, sized(1000)) })
		OK(t, receive(t, sub, 0, 3000, sized(1000)))
		published()
		OK(t, errors.Join(sub.Close(), pub.Close()))

		pub, sub = linked(t, cfg, url)
		publish(t, pub, "t", "new")
		expect(t, sub, "t=new")
	})
}

func TestRetainedValuesOutliveTheirPublisherAndTheirSegments(t *testing.T) {
	t.Parallel()
	cfg, url := stored(t), URL(t, "mem")
	cfg.Retain, cfg.StoreBytes = true, 64<<10
	pub := publisher(t, cfg, url)
	publish(t, pub, "gold", "100")
	publish(t, pub, "", "bare")
	OK(t, send(t, pub, 0, 3000, sized(100)))
	publish(t, pub, "n", "last")
	OK(t, pub.Flush(Context(t)))
	Eventually(t, "the store is trimmed", func() bool { return shelf(t, cfg).BytesAfter(0) <= cfg.StoreBytes })
	copied := killed(t, cfg)
	OK(t, pub.Close())
	for _, cfg := range []pubsub.Config{cfg, copied} {
		pub, sub := linked(t, cfg, url)
		publish(t, pub, "gold", "101")
		expect(t, sub, "gold=100", "=bare", "n=last", "gold=101")
		OK(t, errors.Join(sub.Close(), pub.Close()))
	}
}

func TestAGapOfThePublishersOwnIsStored(t *testing.T) {
	Both(t, []string{"tcp"}, func(t *testing.T, url string) {
		cfg := stored(t)
		cfg.Backlog = true
		pub := publisher(t, cfg, url)
		OK(t, errors.Join(send(t, pub, 0, 10, sized(8)), pub.BreakLinks(Context(t)), send(t, pub, 10, 20, sized(8)), pub.Close()))
		_, sub := linked(t, cfg, url)
		OK(t, receive(t, sub, 0, 10, sized(8)))
		_ = gapOf(t, sub, 0)
		OK(t, receive(t, sub, 10, 20, sized(8)))
	})
}

func TestCloseLeavesASlowSubscriberToTheNextPublisher(t *testing.T) {
	t.Parallel()
	cfg, url := stored(t), URL(t, "tcp")
	cfg.StallTimeout = 300 * time.Millisecond
	pub, sub := linked(t, cfg, url)
	cfg.UntilClose = true
	impatient := subscriber(t, cfg, url)
	OK(t, errors.Join(pub.WaitSubscribers(Context(t), 2), send(t, pub, 0, 10_000, sized(1000)), pub.Close()))
	// With no next publisher, UntilClose must not take this for the end.
	numbers, _ := untilEnd(t, impatient)
	if len(numbers) == 10_000 || impatient.Stats().Gaps != 1 {
		t.Errorf("%d came: %+v", len(numbers), impatient.Stats())
	}
	publisher(t, cfg, url)
	OK(t, receive(t, sub, 0, 10_000, sized(1000)))
}

// It measures the heap, so it runs alone.
func TestNamesThatAreBehindKeepNothingInMemory(t *testing.T) {
	const subscribers, count = 100, 60_000
	cfg, url := stored(t), URL(t, "mem")
	pub := publisher(t, cfg, url)
	OK(t, errors.Join(send(t, pub, 0, count, sized(1000)), pub.Flush(Context(t))))
	before := liveHeap()
	var running sync.WaitGroup
	for i := range subscribers {
		first := i * count / subscribers
		sub, err := with(cfg, fmt.Sprint(i), pubsub.AtSeq(uint64(first+1))).NewSubscriber(Context(t), url)
		OK(t, err)
		running.Go(func() {
			if err := errors.Join(receive(t, sub, first, first+100, sized(1000)), sub.Close()); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	// The buffers of links that have just ended take a few seconds to become garbage.
	Eventually(t, "the names that are away keep nothing", func() bool { return liveHeap()-before < 4<<20 })
}

func TestBadStoreSettings(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "unmade")
	for want, cfg := range map[string]pubsub.Config{
		"Drop": {Store: dir, Drop: true}, "Raw and Retain": {Store: dir, Raw: true, Retain: true},
		"negative": {Store: dir, StoreAge: -1}, "there is none": {StoreBytes: 1 << 20},
	} {
		_, err := cfg.NewPublisher(Context(t), URL(t, "mem"))
		Mentions(t, err, want)
	}
	_, err := os.Stat(dir)
	is(t, err, os.ErrNotExist)
}
