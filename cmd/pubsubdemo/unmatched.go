package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// mentionUnmatched says once if the patterns have matched nothing of what has
// come: after a while, or else when the returned function is called.
func mentionUnmatched(ctx context.Context, sub *pubsub.Subscriber, body filter.Format, matched func() bool) (now func()) {
	const patience = 2 * time.Second
	filtered := func() bool { return sub.Stats().Filtered > 0 }
	now = sync.OnceFunc(func() {
		if matched() || !filtered() {
			return
		}
		topic, payload := body.Split(socket.Of(sub).FirstUnwanted())
		example := fmt.Sprintf("has the topic %.80q", topic)
		if topic == nil {
			example = fmt.Sprintf("has no topic, and starts %.40q", payload)
		}
		command.Notef("--topic has filtered out everything so far (%s); the first %s", messages(sub.Stats().Filtered), example)
	})
	go func() {
		for seen := false; await.Pause(ctx, patience/2) == nil; seen = filtered() {
			if seen {
				now()
				return
			}
		}
	}()
	return now
}
