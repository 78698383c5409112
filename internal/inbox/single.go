package inbox

import "context"

// Calls that are not part of a loop share the inbox's own hand. Any goroutine may
// make one, so they keep the lock while they play its cards.

// ensure makes sure that the inbox's own hand has a card, as deal does.
func (in *Inbox[P]) ensure(ctx context.Context, wait bool) (bool, error) {
	h := &in.shared
	if in.dealt != h || h.played == len(h.cards) {
		if in.dealt == h {
			h.played++
		}
		if err := in.deal(ctx, h, wait); err != nil || in.dealt != h {
			return false, err
		}
		h.claims.Store(0)
	}
	return true, nil
}

// begin is the start of a call, which takes what the last one has handed out.
func (in *Inbox[P]) begin(ctx context.Context) error {
	err := ctx.Err()
	if len(in.shared.batch) > 0 {
		in.shared.releaseBatch()
	}
	if err == nil {
		_, err = in.ensure(ctx, true)
	}
	if err != nil {
		in.shared.release()
	}
	return err
}

// Recv is that of a Hand. The message is taken at the next call.
func (in *Inbox[P]) Recv(ctx context.Context) (topic string, payload []byte, from P, seq int64, err error) {
	in.mu.Lock()
	if err = in.begin(ctx); err == nil {
		h := &in.shared
		topic, payload = h.copies.Of(h.run, h.cards[h.played].Parts)
		from, seq, h.played = h.label, h.cards[h.played].seq, h.played+1
	}
	in.mu.Unlock()
	return topic, payload, from, seq, err
}

// RecvBatch waits like Recv, and gives put that message and those that are there
// behind it, up to a gap or to most in all. put is called with the lock.
func (in *Inbox[P]) RecvBatch(ctx context.Context, most int, put func(i int, topic string, payload []byte, from P, seq int64)) (n int, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if err = in.begin(ctx); err != nil {
		return 0, err
	}
	for h, more := &in.shared, true; more; {
		if last := len(h.batch) - 1; last < 0 || h.batch[last].from != h.from {
			h.batch = append(h.batch, grip[P]{h.from, h.holds(h.played)})
		}
		for ; h.played < len(h.cards) && n < most; h.played, n = h.played+1, n+1 {
			topic, payload := h.copies.Of(h.run, h.cards[h.played].Parts)
			put(n, topic, payload, h.label, h.cards[h.played].seq)
		}
		if more = n < most; more {
			more, _ = in.ensure(ctx, false) // an error is left for the next call
		}
	}
	return n, nil
}
