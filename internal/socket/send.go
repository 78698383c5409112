package socket

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Send accepts one message. A pair's has no topic.
func (s *Socket) Send(ctx context.Context, topic string, payload []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	prefix, f := s.header, &s.cfg.Format
	if f.Simple(topic) || topic != "" && !f.Raw && f.Allows(topic) {
		prefix = wire.Prefix{Text: topic, Sep: f.Sep, HasSep: true}
	} else if !s.isPair() {
		var err error
		if prefix, err = f.Prefix(topic, payload); err != nil {
			return err
		}
	}
	if prefix.Len()+len(payload) > s.cfg.MaxSize {
		return s.Check(topic, payload)
	}
	if err := s.front.Append(ctx, prefix, payload); err != nil {
		return s.Explain(err)
	}
	return nil
}

// Check returns why a message can't be sent, if it can't.
func (s *Socket) Check(topic string, payload []byte) error {
	if size := s.header.Len() + s.cfg.Format.Join(topic, payload).Len() + len(payload); size > s.cfg.MaxSize {
		err := wire.TooLarge(uint64(size), s.cfg.MaxSize)
		if s.limitedBy != "" {
			err = fmt.Errorf("%w, because of %s", err, s.limitedBy)
		}
		return cmp.Or(s.cfg.Format.Check(topic), err)
	}
	return s.cfg.Format.Check(topic)
}

// SendAll lets fill put count messages with bodies of so many bytes, which the caller
// has checked. They enter the buffer together, so their total size is bounded too.
func (s *Socket) SendAll(ctx context.Context, count int, bodies int64, fill func(*outbox.Batch)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if limit := max(64<<20, s.cfg.MaxSize); bodies > int64(limit) {
		return fmt.Errorf("all %d messages together: %w", count, wire.TooLarge(uint64(bodies), limit))
	}
	return s.Explain(s.front.AppendAll(ctx, int(bodies)+count*wire.Head, fill))
}

// Flush waits until what was accepted is written, and reports any loss since
// the last report.
func (s *Socket) Flush(ctx context.Context) error {
	if s.store != nil {
		return s.wait(ctx, s.synced, false)
	}
	return s.wait(ctx, s.out.Flush, false)
}

// WaitTaken is Flush until the peers' programs have taken it.
func (s *Socket) WaitTaken(ctx context.Context) error { return s.wait(ctx, s.taken, true) }

// WaitDone is WaitTaken for a feed that peers may leave as they please.
func (s *Socket) WaitDone(ctx context.Context) error { return s.wait(ctx, s.taken, false) }

func (s *Socket) taken(ctx context.Context) error {
	if err := s.synced(ctx); err != nil {
		return err
	}
	return s.out.WaitTaken(ctx)
}

func (s *Socket) wait(ctx context.Context, until func(context.Context) error, taken bool) error {
	if s.Closing() {
		return ErrClosed
	}
	if err := until(ctx); err != nil {
		return s.Explain(err)
	}
	if s.Closing() {
		return ErrClosed // the outcome is Close's to report
	}
	return s.takeLoss(taken)
}

// Forget drops retained values, as of all that was accepted so far.
func (s *Socket) Forget(ctx context.Context, topics []string) error {
	if s.Closing() {
		return ErrClosed
	}
	if err := cmp.Or(ctx.Err(), s.synced(ctx)); err != nil {
		return err
	}
	if s.out.Forget(topics); s.store != nil {
		return s.store.SaveValues()
	}
	return nil
}

// EndStream accepts no more, and lets each tracked peer see the end without
// waiting for the others, as it would at Close. With continued, it is told that
// a successor will go on.
func (s *Socket) EndStream(continued bool) {
	s.closeFront(continued)
	s.out.End(ErrClosed, continued)
}

// Taken waits until more than n messages have been taken by some peer, and
// returns how many have. With a store, that is how many are safe in it.
func (s *Socket) Taken(ctx context.Context, n int64) (int64, error) {
	if s.store == nil {
		return s.out.Taken(ctx, n)
	}
	earlier := s.store.State.Last
	written, err := s.out.Taken(ctx, earlier+n)
	// Even after ctx has ended, so that a relay's last look finds all.
	if failed := s.store.Sync(context.WithoutCancel(ctx)); failed != nil {
		return n, failed
	}
	return written - earlier, err
}

// Pulse changes whenever a peer shows that it is not frozen.
func (s *Socket) Pulse() int64 { return s.out.Pulse() }

// BreakLinks delivers what was accepted, and then a gap.
func (s *Socket) BreakLinks(ctx context.Context) error {
	if s.Closing() {
		return ErrClosed
	}
	var broken []*outbox.Place
	err := s.synced(ctx)
	if err == nil {
		broken, err = s.out.Break(ctx)
	}
	if err = cmp.Or(err, s.synced(ctx)); err != nil {
		return s.Explain(err)
	}
	s.mu.Lock()
	links := s.sortedLinks()
	s.mu.Unlock()
	for _, l := range links {
		if slices.Contains(broken, l.place) {
			<-l.done // so that WaitPeers no longer counts it
		}
	}
	return nil
}
