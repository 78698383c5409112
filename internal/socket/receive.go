package socket

import (
	"context"
	"errors"
	"io"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/transport"
)

// A Hand is a loop's hold on the message that it is at. The errors of its
// calls are for Explain.
type Hand = inbox.Hand[*Session]

// Inbox is for single calls, whose errors are for Explain too.
func (s *Socket) Inbox() *inbox.Inbox[*Session] { return s.in }

// Loop runs a loop with a hand of its own.
func (s *Socket) Loop(loop func(*Hand)) {
	h, returned := s.in.Open(), false
	defer func() { h.Close(returned) }()
	loop(h)
	returned = true
}

// Scan lends each message to f, which may use the socket.
func (s *Socket) Scan(ctx context.Context, f func(topic, payload []byte) error) (err error) {
	s.Loop(func(h *Hand) { err = s.scan(ctx, h, f, nil) })
	return err
}

func (s *Socket) scan(ctx context.Context, h *Hand, f func(topic, payload []byte) error, pause func() error) error {
	theirs, ours := h.Scan(ctx, f, pause)
	if ours == nil || Finished(ours) {
		return theirs
	}
	return s.Explain(ours)
}

// Ack marks messages of one peer as taken, under ManualAck.
func (s *Socket) Ack(peer *transport.Peer, first, last int64) {
	x := s.lastAcked.Load()
	if x == nil || x.Peer != peer {
		s.mu.Lock()
		x = s.byPeer[peer]
		s.mu.Unlock()
		if x == nil { // it needs no more receipts
			return
		}
		s.lastAcked.Store(x)
	}
	x.source.Ack(first, last)
}

// Finished reports whether err is the end that UntilClose or Drain brings.
func Finished(err error) bool { return errors.Is(err, io.EOF) }

// Final reports whether an iterator ends after yielding err.
func Final(err error) bool { return !errors.Is(err, transport.ErrGap) }

// Subscribe adds patterns or, without add, removes them. It returns once the publishers
// that filter for this socket have the change, which stands even if ctx ends first.
func (s *Socket) Subscribe(ctx context.Context, patterns []filter.Pattern, add bool) error {
	s.mu.Lock()
	var views []*track.View[*Session]
	for _, x := range s.sessions {
		if x.view != nil {
			views = append(views, x.view)
		}
	}
	version, err := s.wishes.Change(patterns, add, views)
	if s.mu.Unlock(); err != nil {
		return err
	}
	return s.wishes.Await(ctx, version, views)
}

// Has reports whether a pattern is subscribed.
func (s *Socket) Has(p filter.Pattern) (has bool) {
	s.in.Edit(func(set *filter.Set) { has = set.Has(p) })
	return has
}

// FirstUnwanted returns the start of the first body that was filtered out.
func (s *Socket) FirstUnwanted() []byte { return s.in.FirstUnwanted() }
