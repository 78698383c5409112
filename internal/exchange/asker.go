package exchange

import (
	"fmt"
	"math"
	"time"

	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/internal/track"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/transport"
)

// A ticket is an asker's record of a task, with what its pattern keeps of it.
type ticket[T any] struct {
	id      int64 // on the lane that holds it
	payload []byte
	more    *T
}

// A target is a peer that takes tasks.
type target[T any] struct {
	lane
	held    queue[ticket[T]] // sent and not ended, by id
	window  int              // how many it may hold
	serving bool             // it has offered a window, and is not leaving
	started int64            // it has begun all that it holds up to this one
	streak  int              // tasks that it gets before the next in line does

	// These are a producer's.
	since, sampleAt time.Time // when the worker came, and when it may next have a job that it has failed
	samples         int
	failing         int64 // how many jobs it has failed since it last did one
	watched         bool  // a goroutine follows what reaches a plain worker
}

func (l *target[T]) lag() int { return l.held.n }

// A pattern is what a producer and a client do differently. It is called with the lock.
type pattern[T any] interface {
	// offer may give a lane tasks that are not in the queue.
	offer(*target[T])
	// frame appends a task's header.
	frame(to []byte, l *target[T], t *ticket[T]) []byte
	hearPlain(l *target[T], body []byte) error
	// settle hears how a task has ended. The reply lies in a buffer of the link.
	settle(l *target[T], t *ticket[T], reply []byte, err error)
	// orphan takes the tasks of a lane that has ended.
	orphan(l *target[T], cause error)
	// wanted reports whether a task that no lane holds is to be dealt from the queue.
	wanted(*ticket[T]) bool
}

// An asker deals tasks to the peers that have room, in turn.
type asker[T any] struct {
	core[*target[T]]
	pattern     pattern[T]
	plainWindow int
	streaks     bool // a fast peer gets several tasks in a row, so that they share a write
	lone        bool // the last task came while there was no other, and its caller would read
	waiting     queue[ticket[T]]
	buffered    int // what tasks are charged that no lane holds
	resting     int // the payloads of jobs that wait for another attempt, which are not part of that
	line        queue[*target[T]]
}

func (a *asker[T]) admit(base lane) *target[T] {
	l := &target[T]{lane: base, since: time.Now()}
	if l.Plain {
		l.window, l.serving = a.plainWindow, true
	}
	return l
}

func check(payload []byte, limit int) error {
	if len(payload) > limit {
		return wire.TooLarge(uint64(len(payload)), limit)
	}
	return nil
}

// accept queues a new task, and deals it if a peer has room.
func (a *asker[T]) accept(payload []byte, more *T) {
	a.traffic.Accepted++
	a.traffic.Waiting++
	a.traffic.WaitingBytes += int64(len(payload))
	a.buffered += overhead + len(payload)
	if l := a.next(); l != nil { // so none waits
		a.assign(l, payload, more)
	} else {
		t := a.waiting.add()
		t.payload, t.more = payload, more
	}
}

// book moves a task from Waiting to Sent, or else to Lost.
func book(n *transport.Traffic, size int, sent bool) {
	n.Waiting, n.WaitingBytes = n.Waiting-1, n.WaitingBytes-int64(size)
	if sent {
		n.Sent, n.SentBytes = n.Sent+1, n.SentBytes+int64(size)
	} else {
		n.Lost++
	}
}

func (a *asker[T]) hasRoom(l *target[T]) bool {
	return l.held.n < l.window && l.linked && !l.clogged && l.traffic.WaitingBytes < int64(a.cfg.ResumeBytes)
}

func (a *asker[T]) list(l *target[T]) {
	if !l.listed && a.hasRoom(l) {
		if l.listed, l.streak = true, 1; a.streaks && !l.Plain {
			l.streak += l.window / 16
		}
		a.line.push(l)
	}
}

// next returns the peer whose turn it is, or nil if none has room.
func (a *asker[T]) next() *target[T] {
	for a.line.n > 0 {
		l := *a.line.at(0)
		if l.streak > 0 && a.hasRoom(l) {
			l.streak--
			return l
		}
		a.line.pop().listed = false
		a.list(l)
	}
	return nil
}

func (a *asker[T]) deal() {
	for ; a.waiting.n > 0; a.waiting.pop() {
		if t := a.waiting.at(0); t.more != nil && !a.pattern.wanted(t) {
			continue
		} else if l := a.next(); l != nil {
			a.assign(l, t.payload, t.more)
		} else {
			return
		}
	}
}

func (a *asker[T]) assign(l *target[T], payload []byte, more *T) {
	if a.buffered -= overhead + len(payload); len(payload) > l.MaxSize {
		a.pattern.settle(l, &ticket[T]{payload: payload, more: more}, nil, fmt.Errorf("for %v: %w", l.Peer, check(payload, l.MaxSize)))
		return
	}
	l.last++
	l.traffic.Accepted++
	l.traffic.Waiting++
	l.traffic.WaitingBytes += int64(len(payload))
	t := l.held.add()
	t.id, t.payload, t.more = l.last, payload, more
	a.header = a.pattern.frame(a.header[:0], l, t)
	a.put(&l.lane, payload, l.held.n == 1 && a.waiting.n <= 1)
}

func (a *asker[T]) changed(l *target[T]) {
	a.pattern.offer(l)
	a.list(l)
	a.deal()
	a.stir()
}

// stir wakes a sender that waits for room once there is plenty, and closing once all has ended.
func (a *asker[T]) stir() {
	if a.closing && a.traffic.Waiting == 0 || !a.closing && a.buffered <= a.cfg.SendBuffer/2 && a.resting < a.cfg.ResumeBytes {
		a.settled.Broadcast()
	}
}

// stretch returns where the tasks from the id first to last are held.
func (l *target[T]) stretch(first, last int64) (i, j int) {
	i = l.held.search(func(t *ticket[T]) bool { return t.id >= first })
	return i, max(i, l.held.search(func(t *ticket[T]) bool { return t.id > last }))
}

// conclude ends the tasks from the id first to last, as far as the lane holds them.
func (a *asker[T]) conclude(l *target[T], first, last int64, reply []byte, err error) {
	i, j := l.stretch(first, last)
	for k := i; k < j; k++ {
		t := l.held.at(k)
		book(&l.traffic, len(t.payload), err == nil)
		a.pattern.settle(l, t, reply, err)
	}
	l.held.cut(i, j)
}

// takeBack puts such tasks first in the queue, in their order.
func (a *asker[T]) takeBack(l *target[T], first, last int64) {
	i, j := l.stretch(first, last)
	for k := j - 1; k >= i; k-- {
		t := l.held.at(k)
		l.traffic.Accepted--
		l.traffic.Waiting--
		l.traffic.WaitingBytes -= int64(len(t.payload))
		a.requeue(t)
	}
	l.held.cut(i, j)
}

func (a *asker[T]) requeue(t *ticket[T]) {
	if a.pattern.wanted(t) {
		a.buffered += overhead + len(t.payload)
		a.waiting.pushFront(*t)
	}
}

func (a *asker[T]) hear(l *target[T], body []byte) error {
	if l.Plain {
		return a.pattern.hearPlain(l, body)
	}
	var m message
	if err := m.parse(body); err != nil {
		return err
	}
	switch m.kind {
	case kindReport:
		l.window, l.started, l.serving = int(min(m.a, math.MaxInt32)), m.b, l.serving || m.a > 0
		for len(m.rest) > 0 {
			if err := m.nextPair(); err != nil {
				return err
			}
			a.conclude(l, m.a, m.b, nil, nil)
		}
	case kindReply:
		a.conclude(l, m.a, m.a, m.rest, nil)
	case kindFailure:
		a.conclude(l, m.a, m.a, nil, &transport.RemoteError{Peer: l.Peer, Text: string(m.rest)})
	case kindBack:
		a.takeBack(l, m.a, m.b)
	case kindLeaving:
		l.window, l.started, l.serving = 0, m.a, false
		a.takeBack(l, m.a+1, l.last)
	default:
		return track.Violation("it sent a message of kind %q", m.kind)
	}
	return nil
}

func (a *asker[T]) stepsAside() bool { return a.lone && a.traffic.Waiting == 0 }
func (a *asker[T]) meanwhile() bool  { return false }

func (a *asker[T]) ended(l *target[T], cause error) {
	if l.serving = false; l.held.n > 0 && cause != nil {
		a.warn(&l.lane, notice.GaveUp, cause)
	}
	a.pattern.orphan(l, cause)
	l.held = queue[ticket[T]]{}
	a.line.keep(func(other *target[T]) bool { return other != l })
	for _, other := range a.lanes {
		a.pattern.offer(other)
	}
	a.deal()
}
