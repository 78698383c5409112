package store

import (
	"bytes"
	"errors"
	"io/fs"
	"iter"
	"math"
	"os"
	"sort"
	"time"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A block is how much is read at once where records are small.
const block = 128 << 10

// A Reader reads a store in order, and is for one goroutine at a time. It keeps no
// file open, so a frozen subscriber can't keep a deleted one on the disk.
type Reader struct {
	shelf   *Shelf
	segment int64    // by its first message
	records []record // of the last run
}

// Reader returns a new reader.
func (s *Shelf) Reader() *Reader { return &Reader{shelf: s} }

// A view is an open segment as it was at one moment.
type view struct {
	header
	size, last int64 // last bounds its messages' numbers
	file       *os.File
}

// open returns the first segment that may have a message after seq. Its file is nil if
// it has gone, and its first is 0 if there is none.
func (s *Shelf) open(seq int64) (v view, err error) {
	s.mu.Lock()
	if len(s.segments) == 0 {
		s.mu.Unlock()
		return v, nil
	}
	i := s.index(seq)
	v, path := view{s.segments[i].header, s.segments[i].size, math.MaxInt64, nil}, s.pathOf(s.segments[i])
	if i+1 < len(s.segments) {
		v.last, _ = s.lastOf(i)
	}
	s.mu.Unlock()
	if v.file, err = os.Open(path); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return v, err
}

// Read returns a run that has the first intact message after seq, and the number of
// the message before that run. If there is none up to the message end, the run is empty
// and the number is end. The caller releases the buffer. After an error it may try again.
func (r *Reader) Read(seq, end int64) (run wire.Run, before int64, err error) {
	for seq < end {
		v, err := r.shelf.open(seq)
		if err != nil || v.first == 0 {
			return run, end, err
		}
		if v.file != nil {
			run = r.readFrom(v, seq, min(end, v.last))
			_ = v.file.Close() // it was only read
		}
		if run.Count > 0 {
			return run, r.records[0].first - 1, nil
		}
		seq = max(seq, v.last)
	}
	return run, end, nil
}

// readFrom returns the intact records after seq that follow each other within one block.
func (r *Reader) readFrom(v view, seq, end int64) wire.Run {
	var offset int64
	if n := len(r.records); n > 0 && r.segment == v.first && r.records[n-1].last() == seq {
		offset = r.records[n-1].end()
	} else {
		offset = v.search(func(next record) bool { return next.first > seq })
	}
	r.segment, r.records = v.first, r.records[:0]
	for {
		next, found := v.find(offset, v.size)
		if !found || next.last() > end {
			return wire.Run{}
		}
		if offset = next.end(); next.last() > seq && offset <= v.size {
			if run := r.join(v, next, end); run.Count > 0 {
				return run
			}
		}
	}
}

// join reads a record, and as many after it as fit a block. It closes up their frames.
func (r *Reader) join(v view, next record, end int64) wire.Run {
	run := wire.NewRun(int(min(int64(max(next.size, block)), v.size-next.offset)))
	for b := v.read(run.Buf.B[:min(len(run.Buf.B), max(next.size, block))], next.offset+recordHead); next.size <= len(b) && next.holds(b[:next.size]); {
		if run.Count == 0 {
			run.Data = b[:next.size]
		} else {
			run.Data = append(run.Data, b[:next.size]...)
		}
		run.Count, r.records = run.Count+next.count, append(r.records, next)
		after, found := v.parseHead(b[next.size:], next.end())
		if !found || after.first != next.last()+1 || after.last() > end {
			break
		}
		b, next = b[next.size+recordHead:], after
	}
	if run.Count == 0 {
		run.Buf.Release()
		return wire.Run{}
	}
	return run
}

func (r record) holds(frames []byte) bool {
	if checksum(frames) != r.sum {
		return false
	}
	run, _, _ := wire.Split(frames, wire.Head, wire.MaxSize) // it stops at any error
	return run.Count == r.count && len(run.Data) == len(frames)
}

// read returns what it can. The rest counts as damaged.
func (v view) read(into []byte, offset int64) []byte {
	n, _ := v.file.ReadAt(into[:max(0, min(int64(len(into)), v.size-offset))], offset)
	return into[:n]
}

// find returns the first record whose head starts from offset, and before limit.
func (v view) find(offset, limit int64) (record, bool) {
	const step = 4 << 10
	buf := wire.NewBuffer(step + recordHead)
	defer buf.Release()
	for ; offset < limit; offset += step {
		b := v.read(buf.B, offset)
		for at := 0; ; at++ {
			skipped := bytes.Index(b[at:], v.mark[:])
			if at += skipped; skipped < 0 || offset+int64(at) >= min(offset+step, limit) {
				break
			}
			if r, found := v.parseHead(b[at:], offset+int64(at)); found {
				return r, true
			}
		}
	}
	return record{}, false
}

// search returns the offset of the last record before those that are beyond, or of the first.
func (v view) search(beyond func(record) bool) int64 {
	low, high := int64(headerSize), v.size
	for low+1 < high {
		middle := (low + high + 1) / 2
		if r, found := v.find(middle, high); found && !beyond(r) {
			low = r.offset
		} else {
			high = middle
		}
	}
	return low
}

// Before returns the last message that was stored before t, and whether all later ones are kept.
func (s *Shelf) Before(t int64) (seq int64, kept bool, err error) {
	s.mu.Lock()
	i := sort.Search(len(s.segments), func(i int) bool { return s.segments[i].since >= t })
	if seq, kept = s.last, s.last == 0; len(s.segments) > 0 {
		seq = s.segments[max(0, i-1)].first - 1
		kept = i > 0 || seq == 0
	}
	s.mu.Unlock()
	v, err := s.open(seq)
	if v.file != nil {
		defer v.file.Close()
		if r, found := v.find(v.search(func(r record) bool { return r.time >= t }), v.size); found && r.time < t {
			seq = r.last()
		}
	}
	return seq, kept, err
}

// A Message is one that a store has. Its body is valid until the next.
type Message struct {
	Seq  int64
	Time time.Time
	Body []byte
}

// Messages yields the intact messages after seq, and ends after an error.
func (s *Shelf) Messages(seq int64) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		_, end := s.Span()
		for r := s.Reader(); seq < end; {
			run, before, err := r.Read(seq, end)
			if err != nil {
				yield(Message{}, err)
				return
			}
			records := r.records
			for body := range run.Bodies() {
				if before++; before > records[0].last() {
					records = records[1:]
				}
				if before > seq && !yield(Message{before, time.Unix(0, records[0].time), body}, nil) {
					return
				}
			}
			run.Buf.Release()
			seq = before
		}
	}
}
