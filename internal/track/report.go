package track

import (
	"time"

	"github.com/mangrove-sp/mangrove/internal/outbox"
)

const (
	// The window starts small, which suits the cache, and grows with the round trip.
	firstWindow, lastWindow = 2 << 20, 16 << 20
	// News that nobody has asked for waits this long, so that a busy link has few
	// receipts, and a lone message has none in its way.
	receiptDelay = 50 * time.Millisecond
)

// The reasons to look at the source.
const (
	dueNews   = 1 << iota // write a receipt if it says anything new
	dueAlways             // write one in any case
	dueTimer              // like dueNews, after the delay
)

// A reporter is the writer's state for receipts.
type reporter struct {
	last     outbox.Receipt
	pause    time.Duration // until the source is looked at again
	window   int
	lap      time.Time // when the present window's worth began to be used
	lapStart int64
}

// tune doubles the window whenever the program has used one up within three
// round trips, since then it is what limits the link.
func (r *reporter) tune(used int64, roundTrip time.Duration) {
	if used-r.lapStart >= int64(r.window) {
		if time.Since(r.lap) < 3*roundTrip {
			r.window = min(2*r.window, lastWindow)
		}
		r.lap, r.lapStart = time.Now(), used
	} else if used == 0 {
		r.lap = time.Now()
	}
}

func (l *Link[P]) want(due int32) {
	l.due.Or(due)
	l.Bell.Ring()
}

// soon makes sure that a receipt follows what has just arrived.
func (l *Link[P]) soon() {
	if !l.timed.Load() {
		l.after(receiptDelay)
	}
}

func (l *Link[P]) after(delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if delay = min(max(delay, time.Duration(l.pace.Load())*time.Microsecond), l.Agreement.Patience/10); l.ended || l.timed.Swap(true) {
		return
	}
	if delay = max(delay, time.Millisecond); l.delay != nil {
		l.delay.Reset(delay)
		return
	}
	l.delay = time.AfterFunc(delay, func() {
		l.timed.Store(false)
		l.want(dueTimer)
	})
}

// report writes a receipt if one is due, or a sender's heartbeat.
func (l *Link[P]) report(due int32) error {
	if l.Source == nil {
		stamp, echo := l.vitals.stamps()
		return newFrame(kindBeat, stamp, echo, l.Place.Newest()).writeTo(l.Stream)
	}
	s := l.Source.Report(l.window, due&dueTimer != 0)
	// The sender would take what is thrown away for received. Only an end that has yet to
	// deliver makes room, or else two that are both full would wait for each other. On a lane
	// nothing counts as done for being received, and the peer would wait for the slowest other lane.
	if s.Closed && l.Account.Lane == 0 && (l.Place == nil || l.Place.Counts().Waiting == 0) {
		s.Room = 0
	}
	l.tune(s.Arrived-s.Queued, l.RoundTrip)
	r := outbox.Receipt{
		Received: s.Received, Taken: s.Taken, Breaks: s.Breaks, Credit: max(l.last.Credit, s.Arrived+s.Room),
		Hungry: s.Hungry, SawEnd: l.sawEnd.Load(), Draining: s.Draining,
	}
	// The program takes messages without a word, so it is watched for as long as
	// it has some, and ever more rarely while it takes none of this link's. Those that
	// are still in the reader's hands count too, since nothing else may ask for their receipt.
	news, idle := r != l.last, s.Taken == s.Received && s.Arrived == l.arrived.Load() || s.Done
	if l.pause = min(2*l.pause, time.Second); news {
		l.pause = receiptDelay
	}
	if !idle {
		l.after(l.pause)
	}
	if !news && !s.Active && due&dueAlways == 0 {
		return nil
	}
	l.last, r.Active = r, s.Active || s.Hungry && s.Taken == s.Received
	l.credit.Store(r.Credit)
	f := receiptFrame(r)
	f.n[5], f.n[6] = l.vitals.stamps()
	err := f.writeTo(l.Stream)
	if err == nil {
		l.Source.Told(r.Taken)
	}
	if l.stopped.Load() && s.Done && l.Place == nil {
		l.Bye(0) // so that a successor can have the name
	}
	return err
}
