package pubsub

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/conduit"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

const (
	durableAhead = 1 << 20 // the stream keeps the rest
	commitEvery  = 50 * time.Millisecond
)

// A follower feeds a subscriber from a durable engine, and tells that what the program has
// taken. Each numbering of the stream is a link of its own, with its own Peer.
type follower struct {
	s        *Subscriber
	receiver DurableReceiver
	events   *engineEvents
	running  sync.WaitGroup
	close    func() error

	mu   sync.Mutex // guards life, which only receive changes
	life life
}

type life struct {
	socket.Attachment
	stream string
	feed   *conduit.End
}

func (s *Subscriber) follow(receiver DurableReceiver, events *engineEvents) *follower {
	f := &follower{s: s, receiver: receiver, events: events}
	f.close = sync.OnceValue(f.finish)
	f.attach()
	f.running.Go(func() { f.receive(s.socket.Context()) })
	if s.socket.Config().Name != "" {
		f.running.Go(func() { f.keepPlace(s.socket.Context()) })
	}
	return f
}

func (f *follower) attach() {
	ours, feed := conduit.New(math.MaxInt, 0)
	peer := &Peer{Addr: f.events.endpoint, Stream: f.receiver.Stream()}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.life = life{f.s.socket.Attach(firstRead{ours, f.events}, peer, durableAhead), peer.Stream, feed}
}

func (f *follower) receive(ctx context.Context) {
	for ctx.Err() == nil && !f.life.feed.HungUp() {
		batch, err := f.receiver.Receive(ctx)
		if f.receiver.Stream() != f.life.stream {
			f.life.feed.Close(nil)
			<-f.life.Done()
			f.attach()
		}
		if f.s.frame(batch, f.life.feed, wire.NumberedHead); err != nil && ctx.Err() == nil {
			_ = f.life.feed.Miss(err) // it fails only when the socket is closing
		}
	}
}

func (f *follower) commit(ctx context.Context) error {
	f.mu.Lock()
	life := f.life
	f.mu.Unlock()
	return f.receiver.Commit(ctx, life.stream, uint64(life.Taken()))
}

func (f *follower) keepPlace(ctx context.Context) {
	for await.Pause(ctx, commitEvery) == nil {
		_ = f.commit(ctx) // the next round tries again
	}
}

// finish follows the socket's close, after which no more is taken.
func (f *follower) finish() (err error) {
	f.running.Wait()
	if cfg := f.s.socket.Config(); cfg.Name != "" {
		ctx, cancel := context.WithTimeout(context.Background(), cfg.StallTimeout)
		defer cancel()
		for err = f.commit(ctx); err != nil && await.Pause(ctx, commitEvery) == nil; {
			err = f.commit(ctx)
		}
		if err != nil {
			err = fmt.Errorf("the place of %q was not saved, so its successor gets some messages again: %w", cfg.Name, err)
		}
	}
	_ = f.receiver.Close() // it has nothing more to lose
	f.events.stop()
	return err
}
