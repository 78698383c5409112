package outbox

import (
	"cmp"

	"github.com/mangrove-sp/mangrove/internal/segment"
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

// Totals cover every peer, past and present, and the backlog.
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
func (o *Outbox) TakeLoss() Loss {
	o.mu.Lock()
	defer o.mu.Unlock()
	loss := o.loss
	o.loss = Loss{}
	return loss
}

// Totals returns the outbox's books.
func (o *Outbox) Totals() Totals {
	o.mu.Lock()
	defer o.mu.Unlock()
	t := o.totals
	for p := range o.places {
		t.add(p.countsUpTo(o.log.End))
	}
	t.add(o.unclaimedCounts())
	return t
}

// Counts returns the peer's books.
func (p *Place) Counts() Counts {
	p.o.mu.Lock()
	defer p.o.mu.Unlock()
	if p.gone {
		return p.counts
	}
	return p.countsUpTo(p.o.log.End)
}

func (p *Place) countsUpTo(end segment.Position) Counts {
	n := p.counts
	n.Accepted += end.Seq - p.first
	n.Waiting, n.WaitingBytes = p.flight.count+int64(len(p.replay)), p.flight.bytes
	for _, frame := range p.replay {
		n.WaitingBytes += int64(len(frame) - wire.Head)
	}
	if ahead := waiting(p.cursor.At, end); p.cursor.Off() {
		n.Dropped += ahead.Waiting
	} else {
		n.add(ahead)
	}
	return n
}

func waiting(from, to segment.Position) Counts {
	return Counts{Waiting: to.Seq - from.Seq, WaitingBytes: to.Bytes - from.Bytes - (to.Seq-from.Seq)*wire.Head}
}

// unclaimedCounts are the books of a backlog that no peer is there for.
func (o *Outbox) unclaimedCounts() (n Counts) {
	if o.unclaimed(o.log.End.Seq) {
		n = waiting(o.log.Locate(o.floor), o.log.End)
		n.Accepted = n.Waiting
	}
	return n
}
