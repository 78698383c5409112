package pubsub_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// These tests are about what a stored stream must carry from one life to the next.

// killed returns cfg with a copy of its store, as a kill would leave that now.
func killed(t *testing.T, cfg pubsub.Config) pubsub.Config {
	dir := filepath.Join(t.TempDir(), "copy")
	Eventually(t, "it is copied", func() bool { // a temporary file may go meanwhile
		return errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(cfg.Store))) == nil
	})
	cfg.Store = dir
	return cfg
}

func TestABacklogStillDrainsWhenItsStoreHasForgottenWhatWasTaken(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"a kill", "a fork", "a life without Backlog"} {
		cfg, url, ctx := stored(t), URL(t, "mem"), Context(t)
		cfg.Backlog, cfg.StoreBytes = how != "a life without Backlog", 64<<10
		pub := publisher(t, cfg, url)
		OK(t, errors.Join(send(t, pub, 0, 10, sized(50)), pub.Flush(ctx)))
		next := killed(t, cfg)
		var sub *pubsub.Subscriber
		switch how {
		case "a kill":
			sub = subscriber(t, cfg, url)
			OK(t, errors.Join(receive(t, sub, 0, 10, sized(50)), sub.Close(), pub.WaitTaken(ctx)))
			sub = subscriber(t, cfg, url)
			OK(t, pub.Close())
		case "a fork":
			sub = subscriber(t, cfg, url)
			OK(t, errors.Join(send(t, pub, 10, 20, sized(50)), receive(t, sub, 0, 20, sized(50)), pub.Close()))
		default:
			OK(t, errors.Join(send(t, pub, 10, 2000, sized(50)), pub.Close()))
			next, sub = cfg, subscriber(t, with(cfg, "", pubsub.Oldest), url)
		}
		go func() {
			for range sub.Messages(ctx) { //nolint:errcheck // it ends with the subscriber
				continue
			}
		}()
		next.Backlog = true
		pub = publisher(t, next, url)
		if err := errors.Join(send(t, pub, 0, 1000, sized(500)), pub.WaitTaken(ctx)); err != nil {
			t.Errorf("after %s: %v", how, err)
		}
	}
}

func TestARestartNeitherLosesNorInventsAGap(t *testing.T) {
	t.Parallel()
	cfg, url, ctx := stored(t), URL(t, "tcp"), Context(t)
	pub, early := linked(t, with(cfg, "early", pubsub.Start{}), url)
	OK(t, errors.Join(send(t, pub, 0, 2, sized(8)), pub.BreakLinks(ctx), receive(t, early, 0, 1, sized(8))))
	late := subscriber(t, cfg, url)
	OK(t, errors.Join(pub.WaitSubscribers(ctx, 2), pub.Close()))

	pub = publisher(t, cfg, url)
	OK(t, errors.Join(pub.WaitSubscribers(ctx, 2), send(t, pub, 2, 3, sized(8)), receive(t, late, 2, 3, sized(8))))
	arrived(t, early, 3)
	OK(t, early.Close())
	successor := subscriber(t, with(cfg, "early", pubsub.Start{}), url)
	OK(t, receive(t, successor, 1, 2, sized(8)))
	_ = gapOf(t, successor, 0)
	OK(t, receive(t, successor, 2, 3, sized(8)))
}

func TestStartsThatFailAreNoGap(t *testing.T) {
	t.Parallel()
	cfg, url := stored(t), URL(t, "tcp")
	pub, sub := linked(t, cfg, url)
	publish(t, pub, "t", "before")
	OK(t, pub.Close())
	busy := publisher(t, config(t), URL(t, "tcp")).Addr()
	for range 40 {
		_, err := cfg.NewPublisher(Context(t), busy)
		Mentions(t, err, "in use")
	}
	publish(t, publisher(t, cfg, url), "t", "after")
	expect(t, sub, "t=before", "t=after")
}

func TestANameThatIsForgottenGetsAGap(t *testing.T) {
	t.Parallel()
	cfg, url := stored(t), URL(t, "mem")
	cfg.MaxPeers = 2
	for i := range 3 {
		pub, sub := linked(t, with(cfg, fmt.Sprint(i), pubsub.Start{}), url)
		OK(t, errors.Join(send(t, pub, i, i+1, sized(8)), receive(t, sub, i, i+1, sized(8)), sub.Close(), pub.Close()))
	}
	_, sub := linked(t, with(cfg, "0", pubsub.Start{}), url)
	_ = gapOf(t, sub, 0)
	OK(t, receive(t, sub, 0, 3, sized(8)))
}

func TestAPublisherThatDialsByAnotherURLGoesOn(t *testing.T) {
	t.Parallel()
	cfg, url := stored(t), URL(t, "tcp")
	cfg.Reverse = true
	sub := subscriber(t, cfg, url)
	for n, url := range []string{url, URL(t, "tcp"), strings.Replace(url, "tcp:", "tcp4:", 1)} {
		pub := publisher(t, cfg, url)
		OK(t, errors.Join(pub.WaitSubscribers(Context(t), 1-n%2), send(t, pub, n, n+1, sized(8)), pub.Close()))
	}
	OK(t, receive(t, sub, 0, 3, sized(8)))
}

func TestCloseEndsEveryWaitForAStore(t *testing.T) {
	t.Parallel()
	for range 30 {
		cfg, ctx := stored(t), Context(t)
		cfg.Backlog = true
		pub := publisher(t, cfg, URL(t, "mem"))
		publish(t, pub, "t", "untaken")
		var running sync.WaitGroup
		for _, call := range []func(context.Context) error{pub.WaitTaken, pub.Flush, pub.BreakLinks} {
			running.Go(func() {
				var err error
				for err == nil {
					err = call(ctx)
				}
				if !errors.Is(err, pubsub.ErrClosed) {
					t.Error(err)
				}
			})
		}
		OK(t, errors.Join(pub.Flush(ctx), pub.Close()))
		running.Wait()
	}
}
