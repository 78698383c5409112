package pubsub_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// inBubble runs a test on mem:// and a simulated clock, so that it can keep the
// default timeouts.
func inBubble(t *testing.T, test func(t *testing.T, url string)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, URL(t, "mem")) })
}

func named(t *testing.T, name string) pubsub.Config {
	cfg := config(t)
	cfg.Name = name
	return cfg
}

func TestMessagesCarryTheirNumbersAndNames(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		pub := publisher(t, named(t, "origin"), url)
		publish(t, pub, "t", "for nobody")
		sub := subscriber(t, named(t, "reader"), url, "t")
		OK(t, pub.WaitSubscribers(Context(t), 1))
		publish(t, pub, "unwanted", "")
		publish(t, pub, "t", "third")
		m, err := sub.Recv(Context(t))
		OK(t, err)
		reader := pub.Stats().Peers[0].Peer
		if IsPlain(t) && (m.Seq != 0 || m.Peer.Name+m.Peer.Stream+reader.Name != "") ||
			!IsPlain(t) && (m.Seq != 3 || m.Peer.Name != "origin" || m.Peer.Stream == "" || reader.Name != "reader") {
			t.Errorf("got %+v from %+v, which sees %+v", m, *m.Peer, *reader)
		}
	})
}

func TestOneSideIsEnoughToKeepALinkPlain(t *testing.T) {
	Each(t, everywhere, func(t *testing.T, url string) {
		for side := range 2 {
			cfgs := [2]pubsub.Config{config(t), config(t)}
			cfgs[side].PlainSP = true
			pub, sub := publisher(t, cfgs[0], url), subscriber(t, cfgs[1], url)
			OK(t, errors.Join(pub.WaitSubscribers(Context(t), 1), pub.Publish(Context(t), "t", nil)))
			if m, err := sub.Recv(Context(t)); err != nil || m.Seq != 0 {
				t.Errorf("got %+v, %v", m, err)
			}
			OK(t, errors.Join(sub.Close(), pub.Close()))
		}
	})
}

func TestWhenAMessageIsTaken(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		pub, sub := linked(t, config(t), url)
		untaken := func() { t.Helper(); is(t, pub.WaitTaken(Within(t, time.Second)), context.DeadlineExceeded) }
		publish(t, pub, "t", "1")
		OK(t, pub.Flush(Context(t)))
		untaken()
		expect(t, sub, "t=1")
		untaken()
		_, err := sub.Recv(Within(t, time.Second))
		is(t, err, context.DeadlineExceeded)
		OK(t, pub.WaitTaken(Context(t)))

		publish(t, pub, "t", "2")
		for _, err := range sub.Messages(Context(t)) {
			OK(t, err)
			untaken()
			break
		}
		OK(t, pub.WaitTaken(Context(t)))

		OK(t, send(t, pub, 0, 5, sized(8)))
		OK(t, errors.Join(receive(t, sub, 0, 2, sized(8)), sub.Close()))
		loss, ok := errors.AsType[*pubsub.LossError](pub.WaitTaken(Context(t)))
		if !ok || loss.Messages != 3 || !errors.Is(loss, pubsub.ErrPeerLeft) || pub.Stats().Lost != 3 {
			t.Errorf("got %v; stats %+v", loss, pub.Stats())
		}
		OK(t, pub.WaitTaken(Context(t)))
	})
}

func TestManualAckInAnyOrder(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.ManualAck, cfg.Backlog = true, true
		pub, sub := linked(t, cfg, url)
		is(t, sub.Scan(Context(t), nil), errors.ErrUnsupported)
		OK(t, send(t, pub, 0, 200, sized(8)))
		var held []pubsub.Message
		for range 200 {
			m, err := sub.Recv(Context(t))
			OK(t, err)
			held = append(held, m)
		}
		for i, m := range slices.Backward(held) {
			if i != 130 {
				sub.Ack(m)
			}
		}
		is(t, pub.WaitTaken(Within(t, time.Second)), context.DeadlineExceeded)
		OK(t, sub.Close())
		OK(t, receive(t, subscriber(t, config(t), url), 130, 200, sized(8)))
	})
}

func TestAPanicTakesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		pub, sub := linked(t, pubsub.Config{Link: Link(), Backlog: true}, url)
		publish(t, pub, "t", "poison")
		func() {
			defer func() { _ = recover() }()
			defer sub.Close()
			for _, err := range sub.Messages(Context(t)) {
				panic(fmt.Sprint("in the handler: ", err))
			}
		}()
		expect(t, subscriber(t, config(t), url), "t=poison")
	})
}

func TestTheNextSubscriberStartsAtTheFirstUntaken(t *testing.T) {
	Each(t, everywhere, func(t *testing.T, url string) {
		pub := publisher(t, pubsub.Config{Link: Link(), Backlog: true}, url)
		defer Go(t, func() error { return errors.Join(send(t, pub, 0, flood, sized(floodSize)), pub.WaitTaken(Context(t))) })()
		for next := 0; next < flood; {
			sub, end := subscriber(t, config(t), url), min(next+1234, flood)
			OK(t, receive(t, sub, next, end, sized(floodSize)))
			if next = end; end%4 == 0 {
				sub.Drain()
				rest, missed := untilEnd(t, sub)
				if next += len(rest); missed > 0 || len(rest) > 0 && (rest[0] != end || rest[len(rest)-1] != next-1) {
					t.Fatalf("after %d, draining missed %d and gave %v", end, missed, rest)
				}
			}
			OK(t, sub.Close())
		}
	})
}

func TestDrainGivesBackWhatWillBeOfferedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		pub := publisher(t, pubsub.Config{Link: Link(), Backlog: true}, url)
		sub := subscriber(t, config(t), url)
		OK(t, errors.Join(send(t, pub, 0, 1000, sized(1000)), pub.Flush(Context(t)), receive(t, sub, 0, 1, sized(1000))))
		sub.Drain()
		rest, _ := untilEnd(t, sub)
		if OK(t, sub.Close()); len(rest) > 300 { // the rest of one run
			t.Errorf("it handed out %d more", len(rest))
		}
		OK(t, receive(t, subscriber(t, config(t), url), 1+len(rest), 1000, sized(1000)))
	})
}

func TestDrainHandsOutWhatNobodyElseWillGet(t *testing.T) {
	Both(t, everywhere, func(t *testing.T, url string) {
		pub, sub := linked(t, config(t), url)
		OK(t, send(t, pub, 0, 500, sized(1000)))
		Eventually(t, "all has arrived", func() bool { return sub.Stats().Received == 500 })
		sub.Drain()
		OK(t, receive(t, sub, 0, 500, sized(1000)))
		is(t, nextError(t, sub), io.EOF)
		OK(t, pub.WaitTaken(Context(t)))
	})
}

func TestANameKeepsItsPlace(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.ResumeBytes = 1 << 20
		pub := publisher(t, cfg, url)
		sub := subscriber(t, named(t, "archive"), url)
		OK(t, errors.Join(send(t, pub, 0, 10, sized(8)), receive(t, sub, 0, 4, sized(8))))

		twin := subscriber(t, named(t, "archive"), url)
		Mentions(t, twin.WaitPublishers(Within(t, time.Second), 1), `named \"archive\" is connected already`)
		OK(t, errors.Join(twin.Close(), sub.Close(), send(t, pub, 10, 20, sized(8))))
		time.Sleep(4 * time.Minute)
		sub = subscriber(t, named(t, "archive"), url)
		OK(t, errors.Join(receive(t, sub, 4, 20, sized(8)), sub.Close()))

		// When the buffer is full, the publisher waits two seconds and no longer.
		start := time.Now()
		OK(t, send(t, pub, 20, 5000, sized(1000)))
		if waited := time.Since(start); waited != 2*time.Second {
			t.Errorf("it waited for %v", waited)
		}
		sub = subscriber(t, named(t, "archive"), url)
		gap, ok := errors.AsType[*pubsub.GapError](nextError(t, sub))
		if !ok || gap.Missed < 3000 {
			t.Fatalf("got %v", gap)
		}
		OK(t, errors.Join(send(t, pub, 5000, 5001, sized(1000)), receive(t, sub, 20+int(gap.Missed), 5001, sized(1000))))
		synctest.Wait() // a message is booked as sent after its write
		if s := pub.Stats(); s.Lost != gap.Missed || s.Sent+s.Lost != 5001 {
			t.Errorf("%d were missed; stats %+v", gap.Missed, s)
		}
	})
}

func TestKeptPlacesGiveWayToLivePeers(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		cfg := config(t)
		cfg.MaxPeers = 2
		pub := publisher(t, cfg, url)
		for _, name := range []string{"a", "b", "c"} {
			OK(t, subscriber(t, named(t, name), url).Close())
			synctest.Wait() // until the publisher has seen it go
		}
		publish(t, pub, "t", "while away")
		expect(t, subscriber(t, named(t, "c"), url), "t=while away")
		forgotten := subscriber(t, named(t, "a"), url)
		publish(t, pub, "t", "live")
		expect(t, forgotten, "t=live")
	})
}
