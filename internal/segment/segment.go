// Package segment holds the bytes of a sender's log: numbered frames in a chain
// of recycled buffers. It has no policy and no lock; its owner has both.
package segment

import "github.com/mangrove-sp/mangrove/internal/wire"

const minSize, maxSize = 4 << 10, 256 << 10

// A Position lies between two messages. Seq is the number of the one before it.
type Position struct{ Bytes, Seq int64 }

// Past returns the next position, given the body of the message between.
func (p Position) Past(body []byte) Position {
	return Position{p.Bytes + int64(wire.Head+len(body)), p.Seq + 1}
}

// A segment is a stretch of whole frames.
type segment struct {
	buf           *wire.Buffer
	data          []byte // the part of buf from start onwards
	start         Position
	next          *segment
	cursors, pins int
}

// A Log keeps each segment until every cursor and pin has passed it.
type Log struct {
	End           Position
	free          []byte // the unused end of the tail
	head, tail    *segment
	largest       int
	cursors, pins int
}

// New returns an empty log whose segments have up to size bytes, or one message.
func New(size int) Log {
	first := new(segment)
	return Log{head: first, tail: first, largest: min(size, maxSize)}
}

// Widen lets later segments have up to size bytes, however many that is.
func (l *Log) Widen(size int) { l.largest = size }

// Fits reports whether Add may be called. If not, call Grow.
func (l *Log) Fits(size int) bool { return size <= len(l.free) }

// Add numbers a frame, and returns the space for it.
func (l *Log) Add(size int) (frame []byte) {
	frame, l.free = l.free[:size], l.free[size:]
	l.End.Bytes += int64(size)
	l.End.Seq++
	return frame
}

// Grow starts a segment with room for size bytes. Segments double, so that a
// quiet log stays small.
func (l *Log) Grow(size int) {
	usual := minSize
	if l.tail.buf != nil {
		usual = max(usual, 2*len(l.tail.buf.B)*16/17)
	}
	buf := wire.NewBuffer(max(size, min(usual, l.largest)))
	l.tail.next = &segment{buf: buf, data: buf.B, start: l.End}
	l.tail, l.free = l.tail.next, buf.B
	l.trim()
}

// Begin makes an empty log go on after the message seq.
func (l *Log) Begin(seq int64) { l.End.Seq, l.tail.start.Seq = seq, seq }

// Adopt adds a run where it lies. It takes the place of Add.
func (l *Log) Adopt(run wire.Run) {
	if len(l.free) == 0 || &l.free[0] != &run.Data[0] {
		l.free = run.Data[:cap(run.Data)]
		l.tail.next = &segment{buf: run.Buf.Retain(), data: l.free, start: l.End}
		l.tail = l.tail.next
	}
	l.free = l.free[len(run.Data):]
	l.End.Bytes += int64(len(run.Data))
	l.End.Seq += int64(run.Count)
	l.trim()
}

// Close releases a log that has no cursor or pin.
func (l *Log) Close() { l.tail.buf.Release() }

// Pass numbers a message that nobody will read from the log. The log then
// starts after it, so every cursor and pin must be moved to the end.
func (l *Log) Pass() {
	l.End.Seq++
	l.tail.data, l.tail.start = l.free, l.End
}

func (l *Log) trim() {
	for l.head != l.tail && l.head.cursors == 0 && l.head.pins == 0 {
		l.head.buf.Release()
		l.head = l.head.next
	}
}

// Size is the bytes before the tail. The tail never counts, so that a message
// of any size can be copied in while the one before it is written out.
func (l *Log) Size() int64 { return l.tail.start.Bytes - l.head.start.Bytes }

// Start is the message before the oldest that the log has.
func (l *Log) Start() int64 { return l.head.start.Seq }

// IsRead reports whether the log has a cursor.
func (l *Log) IsRead() bool { return l.cursors > 0 }

// InUse reports whether the log has a cursor or a pin.
func (l *Log) InUse() bool { return l.cursors+l.pins > 0 }

// slowest returns the oldest segment with a cursor, or else the tail.
func (l *Log) slowest() *segment {
	s := l.head
	for s.cursors == 0 && s.next != nil {
		s = s.next
	}
	return s
}

// Lag is the part of Size that some cursor keeps.
func (l *Log) Lag() int64 { return l.tail.start.Bytes - l.slowest().start.Bytes }

// LagEnd is the last message of the oldest segment that a cursor keeps.
func (l *Log) LagEnd() int64 { return l.endOf(l.slowest()).Seq }

// HeadEnd is the last message of the oldest segment.
func (l *Log) HeadEnd() int64 { return l.endOf(l.head).Seq }

func (l *Log) endOf(s *segment) Position {
	if s.next != nil {
		return s.next.start
	}
	return l.End
}

// find returns the segment in which the message after seq is or will be,
// looking from s onwards.
func (l *Log) find(s *segment, seq int64) *segment {
	if seq >= l.tail.start.Seq {
		return l.tail
	} else if s == nil || s.start.Seq > seq {
		s = l.head
	}
	for s.next.start.Seq <= seq {
		s = s.next
	}
	return s
}

// Locate returns the position after seq, which the log must have.
func (l *Log) Locate(seq int64) Position {
	if seq == l.End.Seq {
		return l.End
	}
	s := l.find(nil, seq)
	at := s.start
	for ; at.Seq < seq; at.Seq++ {
		at.Bytes += int64(wire.Head + wire.Length(s.data[at.Bytes-s.start.Bytes:]))
	}
	return at
}

// A Pin keeps messages in the log. The zero value keeps none.
type Pin struct{ seg *segment }

// Keep makes p keep all that follows seq, which the log must have.
func (l *Log) Keep(p *Pin, seq int64) {
	s := l.find(p.seg, seq)
	s.pins++
	l.pins++
	l.Unpin(p)
	p.seg = s
}

// Pinned is the part of Size that p keeps, which must be something.
func (l *Log) Pinned(p *Pin) int64 { return l.tail.start.Bytes - p.seg.start.Bytes }

// PinsHead reports whether p keeps the oldest segment.
func (l *Log) PinsHead(p *Pin) bool { return p.seg == l.head }

// Unpin makes p keep nothing.
func (l *Log) Unpin(p *Pin) {
	if p.seg != nil {
		p.seg.pins--
		l.pins--
		p.seg = nil
		l.trim()
	}
}

// A Cursor reads the log, and keeps what it has not read. The zero value is
// off the log.
type Cursor struct {
	At  Position
	seg *segment
}

// Off reports whether the cursor keeps nothing, and must Seek before it reads.
func (c *Cursor) Off() bool { return c.seg == nil }

// Seek puts c after seq, which the log must have.
func (l *Log) Seek(c *Cursor, seq int64) {
	if c.seg == nil || c.At.Seq != seq {
		c.At = l.Locate(seq)
	}
	l.move(c, l.find(c.seg, seq))
}

// Advance is Seek to a later position that is known.
func (l *Log) Advance(c *Cursor, to Position) {
	c.At = to
	l.Peek(c)
}

// Take moves c past a later message whose position and size are known, and returns its
// body. That is valid until the cursor moves again.
func (l *Log) Take(c *Cursor, at Position, size int) []byte {
	l.Advance(c, at)
	body := c.seg.data[at.Bytes-c.seg.start.Bytes+wire.Head:][:size]
	c.At = at.Past(body)
	return body
}

// From returns the frames from a position to the end of its segment, with no count and
// no buffer. They are valid until a cursor or a pin moves.
func (l *Log) From(from Position) wire.Run {
	s := l.find(nil, from.Seq)
	return wire.Run{Data: s.data[from.Bytes-s.start.Bytes : l.endOf(s).Bytes-s.start.Bytes], Head: wire.Head}
}

// Lift takes c off the log.
func (l *Log) Lift(c *Cursor) { l.move(c, nil) }

func (l *Log) move(c *Cursor, s *segment) {
	if c.seg != nil {
		c.seg.cursors--
		l.cursors--
	}
	if c.seg = s; s != nil {
		s.cursors++
		l.cursors++
	}
	l.trim()
}

// Peek returns how far Read can take c.
func (l *Log) Peek(c *Cursor) Position {
	if s := c.seg; s.next != nil && s.next.start.Seq <= c.At.Seq {
		l.move(c, l.find(s, c.At.Seq))
	}
	return l.endOf(c.seg)
}

// Read returns the rest of the cursor's segment, and moves the cursor past it.
// Unless fits is nil, it stops at the first body that doesn't. The caller
// releases the buffer of a run that is not empty.
func (l *Log) Read(c *Cursor, fits func(at Position, size int) bool) wire.Run {
	from, end := c.At, l.Peek(c)
	data := c.seg.data[from.Bytes-c.seg.start.Bytes:]
	if fits == nil {
		c.At = end
	}
	for ; c.At != end; c.At.Seq++ {
		size := wire.Length(data[c.At.Bytes-from.Bytes:])
		if !fits(c.At, size) {
			break
		}
		c.At.Bytes += int64(wire.Head + size)
	}
	if c.At == from {
		return wire.Run{}
	}
	return wire.Run{Data: data[:c.At.Bytes-from.Bytes], Head: wire.Head, Count: int(c.At.Seq - from.Seq), Buf: c.seg.buf.Retain()}
}

// ReadsUpTo is the last message of the cursor's segment, or -1 off the log.
func (l *Log) ReadsUpTo(c *Cursor) int64 {
	if c.Off() {
		return -1
	}
	return l.endOf(c.seg).Seq
}
