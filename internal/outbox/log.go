// Package outbox is the sending side of a socket: one log of finished frames
// that all peers share, and a cursor for each peer.
package outbox

import (
	"context"
	"sync"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// Config sets a log's bounds and policies.
type Config struct {
	Limit  int           // bytes held before Append waits
	Stall  time.Duration // how long a peer that is waited for may take nothing
	Hold   bool          // with no peer, keep messages for the next one
	Drop   bool          // make lagging peers skip, so that Append never waits
	Retain int           // bytes of last values to replay; 0 for none
	// Strict makes it a loss when a peer leaves without all that was meant for it.
	Strict bool
	// Notify, if set, hears of trouble. It is called without the lock.
	Notify func(Trouble)
}

// Trouble is a set of things that went wrong without failing a call.
type Trouble uint8

// The kinds of trouble.
const (
	Discarded Trouble = 1 << iota // the first message that nobody was connected for
	Dropped                       // a lagging peer began to skip
	Evicted                       // the first retained value that had to go
)

const (
	minSegment = 4 << 10
	maxSegment = 256 << 10
)

// A position is a place in the log, counted from its start.
type position struct{ bytes, messages int64 }

// A segment is a stretch of whole frames.
type segment struct {
	buf     *wire.Buffer
	start   position
	next    *segment
	cursors int
}

// A Log is safe for concurrent use.
type Log struct {
	mu       sync.Mutex // guards all below, and the cursors
	free     []byte     // the unused end of the tail; empty to force the slow path
	end      position
	sleepers []*Cursor // writers that have sent everything

	cfg        Config
	head, tail *segment
	cursors    map[*Cursor]struct{}
	held       *Cursor  // the next peer's place, while Hold has nobody to send to
	taken      position // the furthest that any peer has come
	retained   *retained
	refusal    error        // why Append fails, once it does
	moved      await.Signal // a cursor advanced or left, or the log was shut
	flushing   int          // calls that want moved after every write
	flushed    int64        // messages that the last Flush covered
	watch      watchdog
	trouble    Trouble // to be told at the next unlock
	loss       Loss
	totals     Totals // without the present cursors
}

// New returns an empty log.
func New(cfg Config) *Log {
	first := &segment{buf: wire.NewBuffer(0)}
	l := &Log{cfg: cfg, head: first, tail: first, cursors: map[*Cursor]struct{}{}}
	if cfg.Retain > 0 {
		l.retained = newRetained(cfg.Retain)
	}
	if cfg.Hold {
		l.hold(l.tail, l.end)
	}
	return l
}

// Append copies one message into the log, waiting for room if need be.
func (l *Log) Append(ctx context.Context, p wire.Prefix, payload []byte) error {
	size := wire.Head + p.Len() + len(payload)
	l.mu.Lock()
	if size > len(l.free) || size >= bypassFrom {
		l.mu.Unlock()
		return l.AppendAll(ctx, []wire.Prefix{p}, payload)
	}
	wire.Put(l.free[:size], p, payload)
	l.free = l.free[size:]
	l.end.bytes += int64(size)
	l.end.messages++
	if len(l.sleepers) > 0 {
		l.wake()
	}
	l.mu.Unlock()
	return nil
}

// AppendAll appends the payload once for each prefix: all of them, or none.
func (l *Log) AppendAll(ctx context.Context, prefixes []wire.Prefix, payload []byte) error {
	total := 0
	for _, p := range prefixes {
		total += wire.Head + p.Len() + len(payload)
	}
	l.mu.Lock()
	defer l.unlock()
	large := len(prefixes) == 1 && total >= bypassFrom
	if err := l.awaitRoom(ctx, total, large); err != nil {
		return err
	}
	if large && l.bypass(prefixes[0], payload) {
		return nil
	}
	for _, p := range prefixes {
		l.put(p, payload)
	}
	l.free = nil
	if l.wanted() && l.retained == nil {
		l.free = l.unused()
	}
	if len(l.sleepers) > 0 {
		l.wake()
	}
	return nil
}

func (l *Log) put(p wire.Prefix, payload []byte) {
	size := wire.Head + p.Len() + len(payload)
	switch {
	case l.wanted():
		if size > len(l.unused()) {
			l.grow(size)
		}
		wire.Put(l.unused()[:size], p, payload)
		l.end.bytes += int64(size)
		l.end.messages++
	case l.retained == nil:
		l.count(&l.totals.Discarded, 1, Discarded)
	default:
		l.totals.Discarded++ // its value is kept, so there is nothing to warn of
	}
	if l.retained != nil {
		l.count(&l.totals.Evicted, l.retained.record(p, payload, l.end.messages), Evicted)
	}
}

// count adds to a counter, and raises trouble when it first leaves zero.
func (l *Log) count(counter *int64, n int64, t Trouble) {
	if *counter == 0 && n > 0 {
		l.trouble |= t
	}
	*counter += n
}

func (l *Log) unlock() {
	trouble := l.trouble
	l.trouble = 0
	l.mu.Unlock()
	if trouble != 0 && l.cfg.Notify != nil {
		l.cfg.Notify(trouble)
	}
}

func (l *Log) wanted() bool { return len(l.cursors) > 0 || l.held != nil }

func (l *Log) unused() []byte { return l.tail.buf.B[l.end.bytes-l.tail.start.bytes:] }

// awaitRoom returns once size more bytes may be appended. The tail doesn't
// count against the limit, so that a message of any size can be copied in
// while the one before it is written out.
func (l *Log) awaitRoom(ctx context.Context, size int, large bool) error {
	for l.refusal == nil && size > len(l.unused()) && l.tail.start.bytes-l.head.start.bytes >= int64(l.cfg.Limit) {
		if l.cfg.Drop {
			l.dropHead()
		} else if err := l.await(ctx, l.head.next.start.messages); err != nil {
			return err
		} else if large {
			l.letDrain(ctx)
		}
	}
	return l.refusal
}

// grow starts a new segment. Segments double in size, so that a quiet socket
// stays small.
func (l *Log) grow(size int) {
	usual := min(max(minSegment, 2*len(l.tail.buf.B)*16/17), maxSegment, l.cfg.Limit/2)
	l.tail.next = &segment{buf: wire.NewBuffer(max(size, usual)), start: l.end}
	l.tail = l.tail.next
	l.trim()
}

// trim recycles the segments that every cursor has passed.
func (l *Log) trim() {
	for l.head != l.tail && l.head.cursors == 0 {
		l.head.buf.Release()
		l.head = l.head.next
		l.moved.Broadcast()
	}
}

// dropHead makes the cursors on the oldest segment skip.
func (l *Log) dropHead() {
	for c := range l.cursors {
		if c.seg == l.head {
			c.moveTo(nil)
			l.trouble |= Dropped
		}
	}
	l.trim()
}

func (l *Log) endOf(s *segment) position {
	if s.next != nil {
		return s.next.start
	}
	return l.end
}

// hold keeps everything from at onwards for the next peer. The search for its
// segment starts at s.
func (l *Log) hold(s *segment, at position) {
	for s.next != nil && s.next.start.bytes <= at.bytes {
		s = s.next
	}
	l.held = &Cursor{log: l, at: at, first: at.messages}
	l.held.moveTo(s)
}

// Refuse makes Append fail with cause from now on, unless it fails already.
func (l *Log) Refuse(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal == nil {
		l.refusal, l.free = cause, nil
		l.moved.Broadcast()
	}
}
