package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/intern"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A relay publishes what a subscriber gets. A message counts as taken upstream
// once it is taken downstream, so a relay that dies loses nothing.
type relay struct {
	sub     *pubsub.Subscriber
	pub     *pubsub.Publisher
	live    bool // the feed waits for nobody, so relaying a message takes it
	stored  bool // a message is taken once it is safe in the store
	tickets *socket.Tickets
	topics  intern.Strings
	gaps    command.Gaps
	relayed int64
}

// run relays until a signal has come and all is passed on, and closes both sides.
func (r *relay) run(signalled context.Context) error {
	r.tickets = socket.Of(r.sub).Tickets(0)
	defer context.AfterFunc(signalled, r.sub.Drain)()
	ctx, stop := command.Linger(signalled, socket.Of(r.pub))
	defer stop()
	var following sync.WaitGroup
	until, unfollow := context.WithCancel(ctx)
	following.Go(func() { r.follow(until) })
	following.Go(func() {
		select {
		case <-until.Done():
		case <-signalled.Done():
			if r.awaitUseless(until) {
				stop()
			}
		}
	})

	err := r.pass(ctx)
	if ctx.Err() == nil {
		err = errors.Join(err, waitTaken(ctx, r.pub, r.ending(err)))
	} else {
		err = errors.New("stopped in mid-stream, with messages read and not relayed")
		if r.stored { // its subscribers will go on with the next relay
			gap := !r.tickets.GivenBack() || socket.Of(r.sub).Sequel() == track.Forfeited
			_ = waitTaken(ctx, r.pub, ending{gap: gap, continued: !gap, stored: true}) // it doesn't wait
		}
	}
	unfollow()
	following.Wait() // what closing gives up must not count as taken
	closeSubscriber(r.sub)

	if err = errors.Join(err, closePublisher(ctx, r.pub)); ctx.Err() != nil && !r.live && r.tickets.GivenBack() {
		err = nil // the next relay gets it
	}
	return errors.Join(err, r.gaps.Err())
}

// ending tells subscribers whether the stream upstream was over, is kept for the
// next relay, or goes on without one.
func (r *relay) ending(failure error) ending {
	sequel, stats := socket.Of(r.sub).Sequel(), r.sub.Stats()
	if stats.Received-stats.Filtered > r.relayed {
		sequel = max(sequel, track.Continued)
	}
	if r.stored && failure != nil { // the next relay finds out whether the stream has waited for it
		return ending{continued: true, stored: true}
	}
	gap := failure != nil || sequel == track.Forfeited
	return ending{gap: gap, continued: !gap && sequel == track.Continued, live: r.live, stored: r.stored}
}

// awaitUseless reports true when a relay that is stopping has given everything
// back, and has had no subscriber for a while.
func (r *relay) awaitUseless(ctx context.Context) bool {
	const patience, step = 2 * time.Second, 100 * time.Millisecond
	for alone := time.Duration(0); await.Pause(ctx, step) == nil; {
		if alone += step; r.live || r.stored || len(r.pub.Stats().Peers) > 0 || !r.tickets.GivenBack() {
			alone = 0
		} else if alone >= patience {
			return true
		}
	}
	return false
}

func (r *relay) pass(ctx context.Context) error {
	var batch []pubsub.Message
	gather := func(_ *pubsub.Peer, topic, payload []byte) (int64, error) {
		batch = append(batch, pubsub.Message{Topic: r.topics.Of(topic), Payload: payload})
		r.relayed++ // even if publishing fails, so that the message is known to be untaken
		return r.relayed, nil
	}
	publish := func() error {
		err := r.pub.PublishBatch(ctx, batch)
		if batch = batch[:0]; err == nil && r.live {
			r.tickets.Reach(r.relayed)
		}
		return err
	}
	for {
		err := r.tickets.Scan(ctx, gather, publish)
		if !errors.Is(err, pubsub.ErrGap) {
			return err
		}
		r.gaps.Warn(err)
		if err := r.passGap(ctx); err != nil {
			return err
		}
	}
}

func (r *relay) passGap(ctx context.Context) error {
	subscribers := len(r.pub.Stats().Peers)
	if err := r.pub.BreakLinks(ctx); errors.Is(err, errors.ErrUnsupported) {
		command.Warnf("%v", err)
		return nil
	} else if err != nil {
		return err
	}
	// Plain links have broken, and the first to return would start without the rest.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = r.pub.WaitSubscribers(ctx, subscribers) // those who stay away have had their gap
	return nil
}

// follow passes the subscribers' progress upstream, and their signs of life.
func (r *relay) follow(ctx context.Context) {
	downstream := socket.Of(r.pub)
	var taken, pulse int64
	for running := true; running; {
		running = await.Pause(ctx, time.Millisecond) == nil // gathers the receipts of a busy link
		wait, cancel := context.WithTimeout(ctx, time.Second)
		nowTaken, _ := downstream.Taken(wait, taken)
		cancel()
		if nowPulse := downstream.Pulse(); nowTaken != taken || nowPulse != pulse {
			taken, pulse = nowTaken, nowPulse
			r.tickets.Reach(taken)
		}
	}
}
