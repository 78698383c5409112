package socket

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/track"
)

// A relay asks for the sequel as soon as its stream has ended, and takes Complete for a clean end.
func TestADrainedStreamEndsOnlyOnceItsSequelIsKnown(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	pub, pubErr := New(Config{Protocol: Pub})
	sub, subErr := New(Config{Protocol: Sub})
	if err := errors.Join(pubErr, subErr); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = sub.Shutdown(ctx), pub.Shutdown(ctx) }()
	const url = "inproc://sequel"
	if err := errors.Join(pub.Open(ctx, url, Listen), sub.Open(ctx, url, Dial), pub.WaitPeers(ctx, 1), sub.WaitPeers(ctx, 1)); err != nil {
		t.Fatal(err)
	}
	sub.Drain()
	sub.mu.Lock() // which holds up whoever would note the sequel
	defer sub.mu.Unlock()
	brief, stop := context.WithTimeout(ctx, 200*time.Millisecond)
	defer stop()
	_, err := sub.Inbox().Open().Scan(brief, func(_, _ []byte) error { return nil }, func() error { return nil })
	if brief.Err() == nil && sub.sequel != track.Forfeited {
		t.Errorf("the stream has ended with %v, and the sequel is %d", err, sub.sequel)
	}
}
