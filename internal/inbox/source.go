package inbox

import (
	"math"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// entryCost is charged for each queued run or gap, however small.
const entryCost = 256

// A Source is the queue of one peer. On a tracked link it outlasts the link.
// Its methods are safe for concurrent use.
type Source[P any] struct {
	in       *Inbox[P]
	label    P
	endpoint string
	number   int64 // in order of arrival

	queue  []entry
	queued int
	ahead  int // bytes that may be queued
	counts Counts
	listed bool  // in ready
	open   bool  // more is expected
	leftAt int64 // once in leaving: the number of the newest source at that time

	pump
	receipts
}

// An entry is a run or a gap.
type entry struct {
	wire.Run
	seq    int64 // of the message before it; 0 on a plain link
	last   int64 // the number of its last message, or more if its frames have theirs
	aside  bool  // it has old messages, and lies after message last without being part of the stream
	sifted bool
	grown  bool // its buffer is its own, and can take more
	gap    error
	breaks int64 // the sender's count, if the gap is one of its breaks
}

// highest bounds the numbers in the entry's frames.
func (e *entry) highest() int64 {
	if e.aside {
		return math.MaxInt64
	}
	return e.last
}

// before is the message before the one at this offset.
func (e *entry) before(offset int, seq int64) int64 {
	if e.aside {
		return e.last
	} else if e.Head == wire.NumberedHead {
		return wire.Number(e.Data[offset:]) - 1
	}
	return seq
}

// Add adds a source that may be read ahead by the given number of bytes. The
// caller calls Pump for each of its links, and in the end End.
func (in *Inbox[P]) Add(label P, endpoint string, ahead int) *Source[P] {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.added++
	in.open++
	return &Source[P]{
		in: in, label: label, endpoint: endpoint, ahead: ahead, number: in.added, open: true,
		bell: await.NewBell(), limit: math.MaxInt64, kept: math.MaxInt64,
	}
}

// End says that no more is expected, although a link may still be read. Unless
// gap is nil, receivers get it after the last message.
func (s *Source[P]) End(gap error) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	if gap != nil {
		s.push(entry{gap: gap, seq: s.received})
	}
	s.setOpen(false)
}

// Reopen takes End back, for a peer that has come again after all.
func (s *Source[P]) Reopen() {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.setOpen(true)
}

func (s *Source[P]) setOpen(open bool) {
	if in := s.in; open && !s.open {
		in.open++
	} else if !open && s.open {
		in.open--
		s.leave()
	}
	s.open, s.paused = open, s.paused && open
	s.retire()
	s.announce()
}

// announce wakes the receivers, even one that is waiting in another source's link.
func (s *Source[P]) announce() {
	if other := s.in.only(); other != nil && other != s {
		other.disturb()
	}
	s.in.arrived.Broadcast()
}

// Pause hands out nothing of the source's, until it is called with false or the source ends.
func (s *Source[P]) Pause(on bool) {
	in := s.in
	in.mu.Lock()
	defer in.mu.Unlock()
	if s.paused = on && s.open; in.from == s {
		in.endTurn()
	}
	s.announce()
}

// Behind reports whether the link may have input that no receiver has seen.
func (s *Source[P]) Behind() bool {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	return len(s.queue) > 0 || !s.reading
}

// Precede puts all that the present link brings before the messages of its
// endpoint's later sources. It is for a link whose end is near.
func (s *Source[P]) Precede() {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.leave()
	s.retire()
}

func (s *Source[P]) leave() {
	if in := s.in; s.leftAt == 0 && in.closed == nil {
		s.leftAt, in.leaving[s.endpoint] = in.added, append(in.leaving[s.endpoint], s)
		s.bell.Ring()
	}
}

func (s *Source[P]) firstToLeave() *Source[P] {
	if line := s.in.leaving[s.endpoint]; len(line) > 0 {
		return line[0]
	}
	return nil
}

// mustYield reports whether a source of the same endpoint had hung up before
// this one came, and is not yet drained.
func (s *Source[P]) mustYield() bool {
	first := s.firstToLeave()
	return first != nil && first.leftAt < s.number
}

// retire takes a source out of the line once it is drained. The end of a plain
// link counts only with End, which may bring a gap.
func (s *Source[P]) retire() {
	if len(s.queue) == 0 && (!s.open || s.stream == nil && s.step != 0) {
		s.quitLine()
	}
}

func (s *Source[P]) quitLine() {
	if in := s.in; s.leftAt != 0 {
		s.leftAt, in.leaving[s.endpoint] = 0, slices.DeleteFunc(in.leaving[s.endpoint], func(other *Source[P]) bool { return other == s })
		if next := s.firstToLeave(); next != nil {
			next.bell.Ring()
		} else {
			delete(in.leaving, s.endpoint)
		}
		in.arrived.Broadcast()
	}
}

// arrive queues an entry with a run and its last number.
func (s *Source[P]) arrive(e entry) {
	for _, n := range []*Counts{&s.counts, &s.in.totals} {
		n.Received += int64(e.Count)
		n.ReceivedBytes += int64(e.BodyBytes())
	}
	if s.in.closed != nil {
		s.limit = min(s.limit, s.received)
	}
	size := len(e.Data)
	e.seq, s.received, s.arrived = s.received, e.last, s.arrived+int64(size)
	if s.queued >= s.ahead/8 || s.in.queued >= totalAhead/2 {
		e = s.sift(e)
	}
	if len(e.Data) > 0 && s.push(e) {
		size -= len(e.Data)
	}
	s.free(size)
}

// push reports whether it has kept e.
func (s *Source[P]) push(e entry) bool {
	if s.in.closed != nil || s.limit != math.MaxInt64 {
		e.Buf.Release()
		return false
	}
	if e.gap != nil {
		s.countGap()
	}
	if !s.merge(e) {
		s.queue = append(s.queue, e)
		s.charge(entryCost + len(e.Data))
	}
	if s.in.from != s {
		s.list()
	}
	s.in.arrived.Broadcast()
	return true
}

func (s *Source[P]) countGap() {
	s.counts.Gaps++
	s.in.totals.Gaps++
}

func (s *Source[P]) pop() {
	s.discard(s.queue[0])
	if s.queue[0] = (entry{}); len(s.queue) == 1 {
		s.queue = s.queue[:0] // keeps the array, so that a quiet link allocates nothing
	} else {
		s.queue = s.queue[1:]
	}
	if len(s.queue) == 0 && s.leftAt != 0 {
		s.bell.Ring()
		s.retire()
	}
}

func (s *Source[P]) discard(e entry) {
	e.Buf.Release()
	s.charge(-entryCost - len(e.Data))
}

// list gives the source a place in line if it has something to deliver.
func (s *Source[P]) list() {
	if !s.listed && len(s.queue) > 0 {
		s.listed, s.in.ready = true, append(s.in.ready, s)
	}
}

// charge books a change in what is queued, and wakes a pump that now has room.
func (s *Source[P]) charge(bytes int) {
	in := s.in
	s.queued += bytes
	if in.queued += bytes; bytes >= 0 {
		return
	}
	if s.free(-bytes); s.full && s.fits() {
		s.full = false
		s.bell.Ring()
	}
	for len(in.starved) > 0 && !in.starved[0].crowdedOut() {
		next := in.starved[0]
		in.starved[0], in.starved, next.starved = nil, in.starved[1:], false
		next.bell.Ring()
	}
}

// Counts covers this peer alone.
func (s *Source[P]) Counts() Counts {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.in.catchUp()
	n := s.counts
	if s.in.from == s {
		n.Filtered += s.in.filtered
	}
	return n
}
