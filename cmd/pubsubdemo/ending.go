package main

import (
	"context"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// An ending is how a command ends its stream.
type ending struct {
	gap       bool // messages are missing at the end
	continued bool // a successor is to go on
	live      bool // subscribers may leave as they please
	stored    bool // the store's next publisher is to send what is left
}

// waitTaken ends the stream, and waits for the subscribers as a pipe would.
func waitTaken(ctx context.Context, pub *pubsub.Publisher, e ending) error {
	s := socket.Of(pub)
	if e.gap && s.Stored() {
		_ = pub.BreakLinks(context.WithoutCancel(ctx)) // it waits only for the disk, whose failure Close reports
	} else if e.gap {
		_ = pub.BreakLinks(ctx) // an engine can't, and any other error comes again below
	}
	s.EndStream(e.continued)
	wait := s.WaitTaken
	if s.Config().Drop || e.stored { // it waits for nobody's program
		return nil
	} else if e.live {
		wait = s.WaitDone
	}
	return command.Cause(ctx, command.Await(ctx, "subscribers to take what is buffered", 0, wait))
}

// closePublisher closes, at once if ctx has ended, and accounts for what single
// subscribers have missed.
func closePublisher(ctx context.Context, pub *pubsub.Publisher) error {
	err := pub.Shutdown(ctx)
	stats := pub.Stats()
	if stats.Lost > 0 && err == nil {
		command.Notef("subscribers that left or stayed away missed at least %s", messages(stats.Lost))
	}
	if socket.Of(pub).Stored() && stats.Waiting > 0 && err == nil {
		command.Notef("the store keeps %s that nobody has taken", messages(stats.Waiting))
	}
	if stats.Dropped > 0 {
		command.Warnf("lagging subscribers skipped %d messages", stats.Dropped)
	}
	return err
}

// closeSubscriber only warns, since a place that is not saved costs repeats, and no message.
func closeSubscriber(sub *pubsub.Subscriber) {
	if err := sub.Close(); err != nil {
		command.Warnf("%v", err)
	}
}
