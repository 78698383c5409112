package outbox

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// This file has the two ways in which a sender writes to a lone idle link itself.

const (
	// A message that finds the link idle for this long is not part of a burst.
	loneAfter, directAfter = 3 * time.Microsecond, 500 * time.Nanosecond
	// A direct link is given a burst in pieces of this size.
	pushFrom = 32 << 10
	// For a message this large, the copy into the log costs more than a write of its own.
	bypassFrom = 32 << 10
)

var epoch = time.Now()

// wake gets new frames on their way. The caller writes a lone message itself,
// which saves a switch of goroutines. In a burst that would cost a system call
// for each message, so there the drivers take over and send whatever has
// gathered each time they are free. They also take a large message, so that the
// next can be copied meanwhile.
func (o *Outbox) wake() {
	if p := o.sleepers[0]; o.linked == 1 && p.isLone() && p.offer() {
		return
	}
	o.wakeSleepers()
}

func (p *Place) direct() bool { return p.track != nil && p.track.Direct }

func (p *Place) isLone() bool {
	size, idle := p.o.log.End.Bytes-p.cursor.At.Bytes, time.Since(epoch)-p.idleAt
	if p.direct() {
		return idle > directAfter || size >= pushFrom/8
	}
	return idle > loneAfter+time.Duration(size) && size < bypassFrom // making and copying a byte may take a nanosecond
}

// offer writes what has gathered if that takes no wait, and reports whether the link is idle again.
func (p *Place) offer() (idle bool) {
	for !idle && p.take() && p.flight.Step == Write {
		outcome := p.driver.Offer(p.flight.Run, nil)
		if idle = p.offered(outcome); outcome != wire.Sent {
			break
		}
	}
	return idle
}

// push feeds a lone direct link during a burst, while the bytes are still in this
// core's cache. Its driver has been woken, and sends the burst's end.
func (o *Outbox) push() {
	o.pushAt = o.log.End.Bytes + pushFrom
	if p := o.pushed; p != nil && o.linked == 1 && !p.selective() && !p.driving && !p.asleep && !p.offer() && p.flight.Step != Wait {
		p.bell.Ring()
	}
}

func (o *Outbox) wakeSleepers() {
	for _, p := range o.sleepers {
		p.asleep = false
		p.bell.Ring()
	}
	clear(o.sleepers)
	o.sleepers = o.sleepers[:0]
}

// offered books an offer of the flight, and reports whether the link is idle again.
func (p *Place) offered(outcome wire.Outcome) (idle bool) {
	switch outcome {
	case wire.Begun:
		p.flight.Run.Buf.Release()
		p.flight.Run = wire.Run{}
	case wire.Sent:
		p.wrote(nil)
		idle, p.idleAt = !p.take() && p.at == p.o.log.End.Seq, time.Since(epoch)
	}
	return idle
}

// bypass writes a message from the caller's memory if the one link is idle and
// plain: a tracked peer may ask for it again. After false the caller appends it.
func (o *Outbox) bypass(prefix wire.Prefix, payload []byte) bool {
	if len(o.places) != 1 || len(o.sleepers) == 0 || o.retained != nil {
		return false
	}
	p, size := o.sleepers[0], prefix.Len()+len(payload)
	if o.watch.declined = p.track != nil; o.watch.declined || p.take() {
		return false
	}
	head := wire.NewRun(wire.Head + prefix.Len())
	defer head.Buf.Release()
	head.Add(prefix, nil)
	binary.BigEndian.PutUint64(head.Data, uint64(size))
	outcome := p.driver.Offer(head, payload)
	if o.watch.declined = outcome == wire.Declined; o.watch.declined {
		return false
	}
	o.log.Pass() // the link owns what it has not yet sent
	p.took(o.log.End.Seq)
	p.seek(o.log.End.Seq)
	if p.flight = (Item{Step: Write, count: 1, bytes: int64(size)}); !p.offered(outcome) {
		p.rouse()
	}
	return true
}

// letDrain gives the driver a moment to catch up, after a wait for room. A fast
// sender would otherwise keep the log full, and never find the link idle again.
func (o *Outbox) letDrain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	o.watch.flushing++
	defer func() { o.watch.flushing-- }()
	for !o.watch.declined && o.retained == nil && o.linked == 1 && len(o.sleepers) == 0 && o.moved.Wait(ctx, &o.mu) == nil {
		continue
	}
}
