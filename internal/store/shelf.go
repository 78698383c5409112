package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Shelf is a store for reading. Its methods are safe for concurrent use.
type Shelf struct {
	// These are as they were found.
	State  State // without a Stream if it is missing or damaged
	Values Values

	dir   string
	temps []string

	mu       sync.Mutex // guards all below
	segments []*segment
	last     int64 // the newest message's number
	newest   int64 // and its time
}

type segment struct {
	header
	size int64
	file File // while it is written to, or not yet synced
}

func (s *Shelf) path(name string) string  { return filepath.Join(s.dir, name) }
func (s *Shelf) pathOf(g *segment) string { return s.path(fmt.Sprintf(segmentName, g.first)) }

// Look reads what a store holds at this moment. It changes nothing, and may run
// beside the store's publisher.
func Look(dir string) (*Shelf, error) {
	s, err := list(dir)
	if err == nil && s.State.Stream == nil && len(s.segments) == 0 {
		err = errors.New("the directory holds no store")
	}
	if err == nil {
		_, err = s.findEnd()
	}
	return s, describe(dir, err)
}

func describe(dir string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the store %s: %w", dir, err)
}

// list reads the state and the segments' headers, or says why dir can't be a store of ours.
func list(dir string) (*Shelf, error) {
	s := &Shelf{dir: dir}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := entry.Name()
		first, _ := strconv.ParseInt(strings.TrimSuffix(name, filepath.Ext(name)), 10, 64) // printing it checks it
		switch {
		case name == stateFile:
			s.State, err = load(s.path(name), decodeState)
		case name == valuesFile:
			s.Values, err = load(s.path(name), decodeValues)
		case first > 0 && first <= largest && name == fmt.Sprintf(segmentName, first):
			err = s.addSegment(first)
		case strings.HasPrefix(name, tempPrefix):
			s.temps = append(s.temps, name)
		case !slices.Contains([]string{lockFile, reserveFile, "lost+found", ".DS_Store"}, name): // systems add the last two
			return nil, fmt.Errorf("the directory has %q, which is no part of a store; give the store a directory of its own", name)
		}
		if err != nil && !errors.Is(err, errDamaged) && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	// A lost header gets the latest time that it can have had, so that no search passes over earlier messages.
	since := time.Now().UnixNano()
	for _, g := range slices.Backward(s.segments) {
		if g.mark == noMark {
			g.since = since
		}
		since = g.since
	}
	return s, nil
}

func load[T any](path string, decode func([]byte) (T, error)) (v T, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return v, err
	}
	return decode(content)
}

func (s *Shelf) addSegment(first int64) error {
	g := &segment{first: first}
	f, err := os.Open(s.pathOf(g))
	if err != nil {
		return err
	}
	defer f.Close()
	if g.size, err = f.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	b := make([]byte, headerSize)
	n, _ := f.ReadAt(b, 0) // what can't be read is damaged
	g.header, err = decodeHeader(b[:n], first)
	s.segments = append(s.segments, g)
	return err
}

// findEnd sets the last message, and returns the last whole record of the last segment.
func (s *Shelf) findEnd() (tail record, err error) {
	s.last = max(s.State.Last, s.Values.Last)
	if len(s.segments) == 0 {
		return tail, nil
	}
	g := s.segments[len(s.segments)-1]
	tail = record{offset: int64(headerSize - recordHead), first: g.first, time: g.since}
	for r, after := s.Reader(), g.first-1; ; after = tail.last() {
		run, _, err := r.Read(after, 2*largest)
		if run.Buf.Release(); run.Count == 0 {
			s.last, s.newest = max(s.last, tail.last()), tail.time
			return tail, err
		}
		tail = r.records[len(r.records)-1]
	}
}

// Span returns the message before the oldest that is kept, and the newest.
func (s *Shelf) Span() (before, last int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.segments) == 0 {
		return s.last, s.last
	}
	return s.segments[0].first - 1, s.last
}

// BacklogEnd is the last message that a publisher with Backlog has found or stored.
func (s *Shelf) BacklogEnd() int64 {
	if _, last := s.Span(); s.State.Backlog {
		return last
	}
	return s.State.Held
}

// Newest is when the last message was stored.
func (s *Shelf) Newest() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Unix(0, s.newest)
}

// index returns the segment in which the message after seq is, or else the first.
func (s *Shelf) index(seq int64) int {
	return max(0, sort.Search(len(s.segments), func(i int) bool { return s.segments[i].first > seq+1 })-1)
}

// lastOf returns the number of a segment's last message, and its time.
func (s *Shelf) lastOf(i int) (seq, time int64) {
	if i+1 < len(s.segments) {
		return s.segments[i+1].first - 1, s.segments[i+1].since
	}
	return s.last, s.newest
}

// BytesAfter estimates what the messages after seq take on disk. For 0 it is exact.
func (s *Shelf) BytesAfter(seq int64) (bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := s.index(seq); i < len(s.segments); i++ {
		g := s.segments[i]
		if last, _ := s.lastOf(i); seq < g.first {
			bytes += g.size
		} else if seq < last {
			bytes += int64(float64(g.size) * float64(last-seq) / float64(last-g.first+1))
		}
	}
	return bytes
}
