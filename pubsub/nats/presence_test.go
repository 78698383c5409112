//go:build unix

package nats_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

func TestASubscriberCountsOnceAfterAFailedAttempt(t *testing.T) {
	s := newScene(t, "")
	var attempts atomic.Int64
	cfg := config()
	subscriber(t, hooked(cfg, func(sent string) {
		if strings.Contains(sent, "SUB _MANGROVE.S.subscribers") && attempts.Add(1) == 1 {
			time.Sleep(cfg.StallTimeout / 4) // longer than it waits for an answer
		}
	}), s.url)
	pub := publisher(t, config(), s.url)
	OK(t, pub.WaitSubscribers(Context(t), 1))
	is(t, pub.WaitSubscribers(Within(t, 500*time.Millisecond), 2), context.DeadlineExceeded)
}
