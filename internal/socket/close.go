package socket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/transport"
)

// byeWithin is how long a tracked peer gets to answer a goodbye, unless there is a hurry.
const byeWithin = time.Second

// Closing reports whether Close has begun.
func (s *Socket) Closing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closing
}

// Shutdown delivers what was accepted and closes the socket. When the context
// of any call ends first, it breaks the links. Every call returns the same result.
func (s *Socket) Shutdown(ctx context.Context) error {
	return s.closer.Do(ctx, s.close)
}

func (s *Socket) close(ctx context.Context) (err error) {
	s.mu.Lock()
	s.closing, s.over = true, s.over || s.out == nil
	// A closed inbox discards input, which a plain peer takes for delivery. If
	// the links are to be broken anyway, that comes first.
	if s.in != nil && ctx.Err() == nil {
		s.in.Close(ErrClosed, false)
	}
	s.changed.Broadcast()
	s.mu.Unlock()
	// The endpoints stay open meanwhile, since a peer may still come.
	var final int64
	if s.out != nil {
		if s.closeFront(false); s.store != nil { // a subscriber that is far behind goes on after the restart
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, s.cfg.StallTimeout)
			defer cancel()
		}
		if ctx.Err() == nil {
			s.out.End(ErrClosed, false)
		}
		s.out.Drain(ctx)
	}
	if s.hasLanes() {
		s.closeLanes(ctx)
	} else if s.in != nil && ctx.Err() == nil {
		s.settle(ctx)
	}
	links := s.stopAttaching()
	if s.out != nil {
		s.out.Drain(ctx) // for a peer that has come at the last moment
		s.out.Finish(ctx)
		err, final = s.takeLoss(false), s.out.Last()
	}
	if s.in != nil {
		s.in.Close(ErrClosed, true)
	}
	s.sayBye(ctx, links, final)
	s.busy.Wait()
	s.mu.Lock()
	for s.kept.Len() > 0 {
		s.forget(s.kept.Front().Value.(*Session))
	}
	s.mu.Unlock()
	if local.Delete(s.id); s.store != nil {
		return cmp.Or(s.storeLoss(s.store.Close()), err)
	}
	return err
}

// settle waits for senders that may not know what has been taken: until they have
// answered a subscriber's goodbye, or have come back after losing their links.
func (s *Socket) settle(ctx context.Context) {
	grace := outbox.Grace(s.cfg.StallTimeout)
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	sessions := slices.Collect(maps.Values(s.sessions))
	for _, x := range sessions {
		if x.link != nil && s.out == nil {
			x.link.tracked.Bye(0)
		}
	}
	for _, x := range sessions {
		for ctx.Err() == nil && (x.link != nil && s.out == nil || x.awaited && x.source.Untold() && time.Since(x.since) < grace) {
			_ = s.changed.Wait(ctx, &s.mu) // the loop looks at ctx
		}
	}
}

// stopAttaching ends all dialling and listening, and returns the last links.
func (s *Socket) stopAttaching() []*link {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancel()
	return s.sortedLinks()
}

func (s *Socket) sayBye(ctx context.Context, links []*link, final int64) {
	within := byeWithin
	if ctx.Err() != nil {
		within = await.LastWord
	}
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	for _, l := range links {
		if l.tracked != nil {
			l.tracked.Bye(final)
		} else {
			l.stream.Close(nil) // only a subscriber's is still open
		}
	}
	for _, l := range links {
		select {
		case <-l.done:
		case <-ctx.Done():
			l.stream.Close(nil)
		}
	}
}

func (s *Socket) takeLoss(untaken bool) error {
	loss := s.out.TakeLoss(untaken)
	if loss.Cause == nil {
		return nil
	}
	return &transport.LossError{Messages: loss.Messages, Bytes: loss.Bytes, Cause: notEOF(s.WithAttempt(loss.Cause))}
}

// WithAttempt adds to the cause of a loss why a dialler has found no peer.
func (s *Socket) WithAttempt(cause error) error {
	if attempt := s.report.failing(); attempt != nil && !errors.Is(cause, attempt) {
		return fmt.Errorf("%w (%w)", cause, attempt)
	}
	return cause
}
