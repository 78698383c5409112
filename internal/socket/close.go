package socket

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/transport"
)

// A tracked peer gets the first of these to answer a goodbye, or in a hurry the second.
const byeWithin, byeInAHurry = time.Second, 100 * time.Millisecond

// Closing reports whether Close has begun.
func (s *Socket) Closing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closing
}

// Shutdown delivers what was accepted and closes the socket. When the context
// of any call ends first, it breaks the links. Every call returns the same result.
func (s *Socket) Shutdown(ctx context.Context) error {
	if ctx.Err() != nil {
		s.hurry(context.Cause(ctx))
	}
	defer context.AfterFunc(ctx, func() { s.hurry(context.Cause(ctx)) })()
	s.closeOnce.Do(func() { s.close(s.patience) })
	return s.closeErr
}

func (s *Socket) close(ctx context.Context) {
	s.mu.Lock()
	s.closing, s.over = true, s.over || s.out == nil
	s.changed.Broadcast()
	s.mu.Unlock()
	// A closed inbox discards input, which a plain peer takes for delivery. If
	// the links are to be broken anyway, that comes first.
	if s.in != nil && ctx.Err() == nil {
		s.in.Close(ErrClosed, false)
	}
	// The endpoints stay open meanwhile, since a peer may still come.
	var final int64
	if s.out != nil {
		if s.out.Refuse(ErrClosed); ctx.Err() == nil {
			s.out.End(ErrClosed, false)
		}
		s.out.Drain(ctx)
	}
	links := s.stopAttaching(ctx)
	if s.out != nil {
		s.out.Drain(ctx) // for a peer that has come at the last moment
		s.out.Finish(ctx)
		s.closeErr, final = s.takeLoss(false), s.out.Last()
	}
	if s.in != nil {
		s.in.Close(ErrClosed, true)
	}
	s.sayBye(ctx, links, final)
	// mangos deadlocks if it closes a pipe that it is just adding.
	s.busy.Wait()
	_ = s.mangos.Close() // its only error would be our protocol's
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.kept.Len() > 0 {
		s.forget(s.kept.Front().Value.(*Session))
	}
	local.Delete(s.id)
}

// stopAttaching ends all dialling and listening, and returns the last links.
// First it waits for senders that have only just lost their links, and don't
// know what has been taken.
func (s *Socket) stopAttaching(ctx context.Context) []*link {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, x := range s.sessions {
		if x.awaited && x.source.Untold() {
			ctx, cancel := context.WithDeadline(ctx, x.since.Add(outbox.Grace(s.cfg.StallTimeout)))
			for x.awaited && s.changed.Wait(ctx, &s.mu) == nil {
				continue
			}
			cancel()
		}
	}
	s.cancel()
	return s.sortedLinks()
}

func (s *Socket) sayBye(ctx context.Context, links []*link, final int64) {
	within := byeWithin
	if ctx.Err() != nil {
		within = byeInAHurry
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
	if attempt := s.report.failing(); attempt != nil && !errors.Is(loss.Cause, attempt) {
		loss.Cause = fmt.Errorf("%w (%w)", loss.Cause, attempt)
	}
	return &transport.LossError{Messages: loss.Messages, Bytes: loss.Bytes, Cause: notEOF(loss.Cause)}
}
