package outbox

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// For a message this large, the copy into the log costs more than a write of its own.
const bypassFrom = 32 << 10

// bypassable returns the lone peer, if large messages can skip the log for it.
func (l *Log) bypassable() (*Cursor, wire.Bypass) {
	if len(l.cursors) == 1 && l.retained == nil {
		for c := range l.cursors {
			if sink, ok := c.sink.(wire.Bypass); ok && sink.CanBypass() {
				return c, sink
			}
		}
	}
	return nil, nil
}

// bypass writes a message from the caller's memory if the link is idle. After
// false the caller appends it, and the sink skips the part that it has taken.
func (l *Log) bypass(p wire.Prefix, payload []byte) bool {
	c, sink := l.bypassable()
	if c == nil || len(l.sleepers) == 0 {
		return false
	}
	head := wire.NewRun(wire.Head + p.Len())
	defer head.Buf.Release()
	head.Add(p, nil)
	size := p.Len() + len(payload)
	binary.BigEndian.PutUint64(head.Data, uint64(size))
	if !sink.Bypass(head.Data, payload) {
		return false
	}
	// The message takes a number in the log, but no space.
	l.end.messages++
	c.at, c.settled, l.taken = l.end, l.end.messages, l.end
	c.counts.Sent++
	c.counts.SentBytes += int64(size)
	return true
}

// letDrain gives the writer a moment to catch up, after a wait for room. A fast
// sender would otherwise keep the log full, and never find the link idle again.
func (l *Log) letDrain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	l.flushing++
	defer func() { l.flushing-- }()
	for c, _ := l.bypassable(); c != nil && !c.gone && len(l.sleepers) == 0; {
		if l.moved.Wait(ctx, &l.mu) != nil {
			return
		}
	}
}
