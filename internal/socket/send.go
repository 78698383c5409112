package socket

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// Send accepts one message. A pair's has no topic.
func (s *Socket) Send(ctx context.Context, topic string, payload []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	prefix := s.header
	if f := s.cfg.Format; !s.isPair() {
		if prefix = f.Join(topic, payload); !f.Allows(topic) {
			return f.Check(topic)
		}
	}
	if size := prefix.Len() + len(payload); size > s.cfg.MaxSize {
		return wire.TooLarge(uint64(size), s.cfg.MaxSize)
	}
	if err := s.out.Append(ctx, prefix, payload); err != nil {
		return s.Explain(err)
	}
	return nil
}

// A Message has the fields of the public type, which this package can't name.
type Message = struct {
	Topic   string
	Payload []byte
	Peer    *transport.Peer
	Seq     uint64
}

// SendAll accepts all of a publisher's batch, or none. The messages enter the
// buffer together, so their total size is bounded too.
func SendAll[M ~Message](ctx context.Context, s *Socket, batch []M) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	format, total := s.cfg.Format, int64(0)
	for i := range batch {
		m := Message(batch[i])
		size := format.Join(m.Topic, m.Payload).Len() + len(m.Payload)
		if total += int64(size); size > s.cfg.MaxSize || !format.Allows(m.Topic) {
			return fmt.Errorf("at index %d: %w", i, cmp.Or(format.Check(m.Topic), wire.TooLarge(uint64(size), s.cfg.MaxSize)))
		}
	}
	if limit := max(64<<20, s.cfg.MaxSize); total > int64(limit) {
		return fmt.Errorf("all %d messages together: %w", len(batch), wire.TooLarge(uint64(total), limit))
	}
	return s.Explain(s.out.AppendAll(ctx, int(total)+len(batch)*wire.Head, func(to *outbox.Batch) {
		for i := range batch {
			m := Message(batch[i])
			to.Put(format.Join(m.Topic, m.Payload), m.Payload)
		}
	}))
}

// Flush waits until what was accepted is written, and reports any loss since
// the last report.
func (s *Socket) Flush(ctx context.Context) error { return s.wait(ctx, s.out.Flush, false) }

// WaitTaken is Flush until the peers' programs have taken it.
func (s *Socket) WaitTaken(ctx context.Context) error { return s.wait(ctx, s.out.WaitTaken, true) }

// WaitDone is WaitTaken for a feed that peers may leave as they please.
func (s *Socket) WaitDone(ctx context.Context) error { return s.wait(ctx, s.out.WaitTaken, false) }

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

// EndStream accepts no more, and lets each tracked peer see the end without
// waiting for the others, as it would at Close. With continued, it is told that
// a successor will go on.
func (s *Socket) EndStream(continued bool) { s.out.End(ErrClosed, continued) }

// Taken waits until more than n messages have been taken by some peer, and
// returns how many have.
func (s *Socket) Taken(ctx context.Context, n int64) (int64, error) { return s.out.Taken(ctx, n) }

// Pulse changes whenever a peer shows that it is not frozen.
func (s *Socket) Pulse() int64 { return s.out.Pulse() }

// BreakLinks delivers what was accepted, and then a gap.
func (s *Socket) BreakLinks(ctx context.Context) error {
	if s.Closing() {
		return ErrClosed
	}
	broken, err := s.out.Break(ctx)
	if err != nil {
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
