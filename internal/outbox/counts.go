package outbox

import (
	"cmp"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Counts are a peer's books, in messages unless named otherwise.
type Counts struct {
	Sent, Waiting, Dropped, Lost int64
	SentBytes, WaitingBytes      int64
}

// Accepted is all that was meant for the peer.
func (n Counts) Accepted() int64 { return n.Sent + n.Waiting + n.Dropped + n.Lost }

func (n *Counts) add(m Counts, times int64) {
	n.Sent += m.Sent * times
	n.Waiting += m.Waiting * times
	n.Dropped += m.Dropped * times
	n.Lost += m.Lost * times
	n.SentBytes += m.SentBytes * times
	n.WaitingBytes += m.WaitingBytes * times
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

// TakeLoss returns the loss since the last call. With untaken, that includes
// what a peer left untaken and nobody else will get.
func (o *Outbox) TakeLoss(untaken bool) Loss {
	o.mu.Lock()
	defer o.mu.Unlock()
	loss := o.loss
	if o.loss = (Loss{}); untaken {
		loss.add(max(0, o.untaken.Messages-loss.Messages), 0, o.untaken.Cause) // the two overlap
		o.untaken = Loss{}
	}
	return loss
}

// Totals returns the outbox's books.
func (o *Outbox) Totals() Totals {
	o.mu.Lock()
	defer o.mu.Unlock()
	t := o.totals
	for p := range o.places {
		t.add(p.books(), 1)
	}
	if end := o.log.End.Seq; len(o.places) == 0 && o.unclaimed(end) {
		t.add(Counts{Waiting: end - o.floor, WaitingBytes: o.bytesIn(o.floor, end)}, 1)
	}
	return t
}

// Counts returns the peer's books.
func (p *Place) Counts() Counts {
	p.o.mu.Lock()
	defer p.o.mu.Unlock()
	return p.books()
}

// Newest is the outbox's Last.
func (p *Place) Newest() int64 { return p.o.Last() }

// Lag counts the peer's messages that it has not taken.
func (p *Place) Lag() int64 {
	p.o.mu.Lock()
	defer p.o.mu.Unlock()
	return p.carried(p.taken, p.o.log.End.Seq)
}

func (p *Place) books() Counts {
	n, end := p.counts, p.o.log.End
	if p.o.store != nil && p.closed {
		return n
	}
	n.Waiting, n.WaitingBytes = p.flight.count+p.carried(p.at, end.Seq), p.flight.bytes
	if p.o.store != nil && (p.own != nil || p.cursor.Off()) {
		n.WaitingBytes += p.o.bytesIn(p.at, end.Seq)
		return n
	}
	for _, s := range p.skipsAfter(p.at) {
		if s.open && s.why == Lagged {
			n.Dropped += end.Seq - s.to
		}
		if s.open {
			return n
		}
		for _, v := range s.after(p.at) {
			n.WaitingBytes += int64(len(v.frame) - wire.Head)
		}
	}
	from := p.cursor.At
	count, bytes := end.Seq-from.Seq, end.Bytes-from.Bytes-(end.Seq-from.Seq)*wire.Head
	if unwanted := p.unwanted(from.Seq, end.Seq); unwanted > 0 { // an estimate
		bytes = bytes / count * (count - unwanted)
	}
	n.WaitingBytes += bytes
	return n
}

// bytesIn is the size of the bodies after from, up to to, that the log still has.
// For a store it is an estimate, with the frames' headers.
func (o *Outbox) bytesIn(from, to int64) int64 {
	if o.store != nil && from < o.log.Start() {
		return o.store.BytesAfter(from)
	}
	if from = max(from, o.log.Start()); from >= to {
		return 0
	}
	return o.log.Locate(to).Bytes - o.log.Locate(from).Bytes - (to-from)*wire.Head
}
