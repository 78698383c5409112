package exchange

import (
	"bytes"
	"context"
	"sync"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/track"
)

// queueBytes bounds the tasks that wait in an answerer, but for one from each plain peer.
const queueBytes = 16 << 20

// An Answerer is a worker or a server. It is safe for concurrent use.
type Answerer struct {
	core[*origin]
	calls bool

	line       queue[*origin] // those with a task that may start, in turn
	queued     int
	bytes      int       // that the queued tasks are charged
	shut       []*origin // those that wait for a window
	favoured   *origin   // one that was shut, for which a runner is kept free
	favourEnds time.Time
	ticker     *time.Timer
	ticking    bool
	leaving    chan struct{} // closed with closing
	ledger     ledger
	onFailed   sync.Mutex // one call at a time
	runners
}

// An origin is a peer that sends tasks.
type origin struct {
	lane
	queue   queue[task]
	started int64
	running int
	cancels map[int64]context.CancelFunc // of the calls that run
	paused  bool
	late    int   // what its tasks are charged that have come since the answerer stopped
	movable bool  // its last task could go elsewhere
	turn    int64 // when it last had one, in tasks that have begun here
	window
}

func (o *origin) lag() int { return o.queue.n + o.running }

type task struct {
	id      int64
	payload []byte
	terms   *terms // nil for most
}

type terms struct {
	attempts, care int64
	deadline       time.Time
	trace          []byte
}

// NewAnswerer returns a worker or a server with its first endpoint.
func NewAnswerer(ctx context.Context, cfg Config, protocol mangos.ProtocolInfo) (*Answerer, error) {
	a := &Answerer{calls: protocol == socket.Rep, leaving: make(chan struct{})}
	return a, a.start(ctx, cfg, protocol, a)
}

func (a *Answerer) admit(base lane) *origin {
	o := &origin{lane: base, cancels: map[int64]context.CancelFunc{}, horizon: min(5*time.Millisecond+2*base.RoundTrip, time.Second)}
	if a.closing {
		a.dismiss(o)
	}
	return o
}

// keeps reports whether the origin's tasks are lost unless they run here.
func (a *Answerer) keeps(o *origin) bool { return o.Plain && !a.calls }

func (a *Answerer) hear(o *origin, body []byte) error {
	if o.Plain {
		return a.hearPlain(o, body)
	}
	var m message
	switch err := m.parse(body); {
	case err != nil:
		return err
	case m.kind == kindCancel && a.calls:
		a.cancel(o, m.a)
	case m.kind != kindTask:
		return track.Violation("it sent a message of kind %q", m.kind)
	default:
		o.movable = !a.calls || m.b == mayMove
		a.arrive(o, m.rest, a.termsOf(&m))
	}
	return nil
}

func (a *Answerer) termsOf(m *message) *terms {
	switch {
	case m.a == 0 && (m.b == 0 || a.calls):
		return nil
	case a.calls:
		return &terms{deadline: time.Now().Add(time.Duration(min(m.a, 1<<52)) * time.Microsecond)}
	}
	return &terms{attempts: min(m.a, 1<<30), care: m.b}
}

func (a *Answerer) hearPlain(o *origin, body []byte) error {
	if !a.calls {
		a.arrive(o, body, nil)
	} else if trace, payload := cutTrace(body); trace != nil {
		a.arrive(o, payload, &terms{trace: bytes.Clone(trace)})
	} else {
		return track.Violation("its request has no id")
	}
	a.throttle(o)
	return nil
}

func (a *Answerer) arrive(o *origin, payload []byte, terms *terms) {
	switch o.last++; {
	case a.closing && !a.keeps(o): // its asker takes it elsewhere
	case a.bytes >= queueBytes && !o.Plain && (a.line.n > 0 || !a.isIdle() || o.clogged):
		a.shutOut(o)
		a.giveBack(o, o.last, o.last)
		a.throttle(o)
	default:
		t := o.queue.add()
		t.id, t.payload, t.terms = o.last, a.copies.Payload(payload), terms
		a.queued++
		if a.bytes += overhead + len(payload); a.stopped {
			o.late += overhead + len(payload)
		}
		a.list(o)
	}
}

func (a *Answerer) cancel(o *origin, id int64) {
	if cancel := o.cancels[id]; cancel != nil {
		cancel()
	} else if i := o.queue.search(func(t *task) bool { return t.id >= id }); i < o.queue.n && o.queue.at(i).id == id {
		a.unqueue(o, i, i+1)
		a.giveBack(o, id, id)
	}
}

func (a *Answerer) unqueue(o *origin, i, j int) {
	for k := i; k < j; k++ {
		a.bytes -= overhead + len(o.queue.at(k).payload)
	}
	a.queued -= j - i
	o.queue.cut(i, j)
}

func (a *Answerer) giveBack(o *origin, first, last int64) {
	a.header = appendHeader(a.header[:0], kindBack, first, last)
	a.put(&o.lane, nil, false)
}

// list gives an origin its turn. One that doesn't read its answers gets no more.
func (a *Answerer) list(o *origin) {
	if !o.listed && o.queue.n > 0 && !o.clogged {
		o.listed = true
		a.line.push(o)
	}
}

// throttle stops hearing a peer that has no window to hold it back, or that doesn't read.
func (a *Answerer) throttle(o *origin) {
	// What is left in a link's buffers is heard, so as to be reported. One job there may be of any size.
	most, last := a.cfg.Workers+64, a.stopped && a.keeps(o) && o.late < queueBytes+o.MaxSize
	if o.paused {
		most /= 2
	}
	if pause := o.clogged || o.Plain && !last && (o.queue.n > most || o.queue.n > 0 && a.bytes >= queueBytes); pause != o.paused {
		o.paused = pause
		o.Pause(pause)
	}
}

func (a *Answerer) changed(o *origin) {
	a.list(o)
	a.throttle(o)
	a.report(o, false)
	a.staff()
}

// stepsAside makes the reader the next runner, so that no other is started.
func (a *Answerer) stepsAside() bool {
	aside := a.isQuick()
	a.seeking = a.seeking || aside
	return aside
}

func (a *Answerer) meanwhile() bool {
	a.work(new(run))
	return true
}

func (a *Answerer) ended(o *origin, _ error) {
	if !a.keeps(o) {
		a.unqueue(o, 0, o.queue.n)
	}
	for _, cancel := range o.cancels {
		cancel()
	}
	a.reopen()
}
