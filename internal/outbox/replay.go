package outbox

import (
	"context"
	"time"

	"github.com/mangrove-sp/mangrove/internal/segment"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A place that is behind the outbox's log has a log of its own, into which its driver
// reads a block at a time from the store.

func (p *Place) log() *segment.Log {
	if p.own != nil {
		return p.own
	}
	return &p.o.log
}

// replay puts the cursor after seq, on a log of its own.
func (p *Place) replay(seq int64) {
	if p.own == nil || seq < p.own.Start() || seq > p.own.End.Seq {
		p.ownFrom(seq)
	}
	p.own.Seek(&p.cursor, seq)
}

func (p *Place) ownFrom(seq int64) {
	p.leaveLog()
	p.own = new(segment.New(0))
	p.own.Begin(seq)
	p.o.replaying++
}

// isRead reports whether any peer is being sent the stream.
func (o *Outbox) isRead() bool { return o.log.IsRead() || o.replaying > 0 }

// isDry reports whether the place has to fetch its next message.
func (p *Place) isDry() bool { return p.own != nil && p.at == p.own.End.Seq }

// fetch reads the next block, or learns of a hole. It releases the lock meanwhile, and
// reports false if the place is to wait for its bell.
func (p *Place) fetch() bool {
	o, own, at, end := p.o, p.own, p.at, p.o.log.End.Seq
	if p.reader == nil {
		p.reader = o.store.Reader()
	}
	p.driving = true
	o.mu.Unlock()
	run, before, err := p.reader.Read(at, end)
	defer run.Buf.Release()
	o.mu.Lock()
	p.flight = Item{}
	switch {
	case err != nil: // most likely descriptors have run out
		time.AfterFunc(100*time.Millisecond, p.bell.Ring)
		return false
	case p.own != own || p.at != at:
	case before > at:
		p.passHole(min(before, max(at, o.log.Start())))
	default:
		p.ownFrom(before)
		p.own.Adopt(run)
		p.own.Seek(&p.cursor, at)
	}
	return true
}

// passHole makes the peer skip what the store lacks, up to the message to.
func (p *Place) passHole(to int64) {
	o, why, largest := p.o, Expired, wire.MaxSize
	if later := p.skipsAfter(p.at); len(later) > 0 {
		to = min(to, later[0].from)
	}
	if before := o.expired(); p.at >= before {
		why, o.trouble = Damaged, o.trouble|Unreadable
	} else {
		to = min(to, before)
	}
	if p.track != nil {
		largest = p.track.MaxSize
	}
	if to > p.at {
		p.addSkip(p.hole(p.at, to, why, largest))
	}
}

func (p *Place) hole(from, to int64, why Why, largest int) *skip {
	p.counts.Lost += to - from
	return &skip{from: from, to: to, why: why, values: p.o.retained.between(from, to, largest)}
}

// enrol waits until a new name is on disk, so that no kill makes the store forget a
// peer that has been sent something. It releases the lock meanwhile.
func (p *Place) enrol() {
	p.driving = true
	p.o.mu.Unlock()
	_ = p.o.store.Sync(context.Background()) // the publisher hears of a failure
	p.o.mu.Lock()
	p.flight, p.track.enrolling = Item{}, false
}
