//go:build unix

package nats_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/mangrove-sp/mangrove/internal/await"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A server that hangs leaves the standby connected, and its question unanswered.
func TestAStandbyWaitsForItsHolderAfterAHangAndARestart(t *testing.T) {
	const grace = 3 * time.Second // for the holder
	s := newScene(t, "")
	var late, doomed, asking, hung, gaveUp, back atomic.Bool
	var asked, claimed atomic.Int64
	defer late.Store(false)
	defer hung.Store(true)
	holder := subscriber(t, hooked(named("billing"), func(sent string) {
		if strings.HasPrefix(sent, "CONNECT") {
			_ = await.Poll(context.Background(), func() bool { return !late.Load() }) // the test clears it
		}
	}), s.url)
	patient := named("billing")
	patient.StallTimeout = 10 * grace
	patient.OnEvent = func(e pubsub.Event) {
		if hung.Load() && e.Kind == pubsub.Failed && strings.Contains(e.Err.Error(), "has not answered") {
			gaveUp.Store(true)
		}
	}
	standby := subscriber(t, hooked(patient, func(sent string) {
		if strings.Contains(sent, writesPlace) {
			claimed.Add(1)
		} else if !strings.Contains(sent, "PUB _MANGROVE.S.") {
			return
		} else if back.Load() {
			asked.Add(1)
		} else if doomed.CompareAndSwap(true, false) {
			asking.Store(true)
			_ = await.Poll(context.Background(), hung.Load) // the test sets it
		}
	}), s.url)
	waits(t, standby)

	late.Store(true)
	doomed.Store(true)
	Eventually(t, "a question is on its way", asking.Load)
	Freeze(t, s.Process())
	hung.Store(true)
	Eventually(t, "the standby has found the server silent", gaveUp.Load)
	s.Stop()
	back.Store(true)
	OK(t, s.Start())
	Eventually(t, "the standby has asked in vain, and goes on", func() bool { return asked.Load() >= 2 || claimed.Load() > 0 })
	if claimed.Load() > 0 {
		t.Fatalf("the standby has taken the name after %d questions", asked.Load())
	}
	late.Store(false)
	store(t, publisher(t, config(), s.url), 0, 10)
	expect(t, holder, 0, 10)
	waits(t, standby)
}

func TestTheLoserOfARaceForANewNameHasNoGapFromItsStart(t *testing.T) {
	loseARace(t, pubsub.AtSeq(1000))
}

func TestABusyPublisherIsToldThatItMayNotCount(t *testing.T) {
	t.Parallel()
	server, _ := NATS(t, `authorization {users: [{user: app, password: p, permissions: {publish: {deny: "_MANGROVE.>"}}}]}`)
	pub := publisher(t, config(), "nats://app:p@"+server.Addr+"/S")
	ctx, cancel := context.WithCancel(Context(t))
	published := Go(t, func() error {
		for pub.Publish(ctx, "n", nil) == nil && pub.Flush(ctx) == nil {
			continue
		}
		return nil
	})
	err := pub.WaitSubscribers(Context(t), 1)
	cancel()
	published()
	is(t, err, natsgo.ErrPermissionViolation)
}
