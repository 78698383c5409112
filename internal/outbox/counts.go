package outbox

import (
	"cmp"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Counts are a peer's books, in messages unless named otherwise:
// Accepted = Sent + Waiting + Dropped + Lost.
type Counts struct {
	Accepted, Sent, Waiting, Dropped, Lost int64
	SentBytes, WaitingBytes                int64
}

func (n *Counts) add(m Counts) {
	n.Accepted += m.Accepted
	n.Sent += m.Sent
	n.Waiting += m.Waiting
	n.Dropped += m.Dropped
	n.Lost += m.Lost
	n.SentBytes += m.SentBytes
	n.WaitingBytes += m.WaitingBytes
}

// Totals cover every peer, past and present, and what is held for the next.
type Totals struct {
	Counts
	Discarded, Evicted, CutOff int64
}

// A Loss is what did not reach a peer. Cause is the first one, or nil if
// nothing was lost.
type Loss struct {
	Messages, Bytes int64
	Cause           error
}

func (l *Loss) add(messages, bytes int64, cause error) {
	*l = Loss{l.Messages + messages, l.Bytes + bytes, cmp.Or(l.Cause, cause)}
}

// TakeLoss returns the loss since the last call.
func (l *Log) TakeLoss() Loss {
	l.mu.Lock()
	defer l.mu.Unlock()
	loss := l.loss
	l.loss = Loss{}
	return loss
}

// Totals returns the log's books.
func (l *Log) Totals() Totals {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.totals
	for c := range l.cursors {
		t.add(c.countsUpTo(l.end))
	}
	if l.held != nil {
		t.add(l.held.countsUpTo(l.end))
	}
	return t
}

// Counts returns the peer's books.
func (c *Cursor) Counts() Counts {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	if c.gone {
		return c.counts
	}
	return c.countsUpTo(c.log.end)
}

func (c *Cursor) countsUpTo(end position) Counts {
	n := c.counts
	n.Accepted += end.messages - c.first
	n.Waiting = int64(c.flight.Count + len(c.replay))
	n.WaitingBytes = int64(c.flight.BodyBytes())
	for _, frame := range c.replay {
		n.WaitingBytes += int64(len(frame) - wire.Head)
	}
	if ahead := end.messages - c.at.messages; c.seg == nil {
		n.Dropped += ahead
	} else {
		n.Waiting += ahead
		n.WaitingBytes += end.bytes - c.at.bytes - ahead*wire.Head
	}
	return n
}
