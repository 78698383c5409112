package store

import (
	"errors"
	"io/fs"
	"slices"
	"time"
)

// Take says that under Backlog the messages up to seq may go.
func (s *Store) Take(seq int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken = seq; s.bytes > s.cfg.Bytes {
		s.review()
	}
}

// isHeld reports whether the oldest segment has a message that must stay.
func (s *Store) isHeld() bool {
	last, _ := s.lastOf(0)
	return s.cfg.Backlog && s.taken < last
}

// review holds the publisher back while the oldest segment can't go, or is slow to.
func (s *Store) review() {
	over := s.bytes - s.cfg.Bytes
	held, spare := over > 0 && s.isHeld(), len(s.segments) > 1
	if over > 0 && !held && spare {
		s.trimDue.Ring()
	}
	if full := held || spare && over > s.segmentSize; full != s.full {
		s.full = full
		s.owner.Hold(full)
	}
}

// valuesEvery bounds the bytes that an opening must read to catch up with the values.
const valuesEvery = 64 << 20

// tidy removes the segments beyond the bounds, and at a tick saves what has changed.
func (s *Store) tidy(ticked bool) (err error) {
	for more := true; more && err == nil; {
		more, err = s.trim()
	}
	if s.sweep(); !ticked || err != nil {
		return err
	}
	s.mu.Lock()
	last, uncovered := s.last, s.appended-s.valuesBytes
	s.mu.Unlock()
	if s.cfg.Retain && uncovered > valuesEvery {
		err = s.saveValues(last)
	}
	return errors.Join(err, s.save(false))
}

// trim removes the oldest segment if it is due, and reports whether to look again.
func (s *Store) trim() (bool, error) {
	s.mu.Lock()
	if len(s.segments) == 0 || s.isHeld() {
		s.mu.Unlock()
		return false, nil
	}
	g, alone := s.segments[0], len(s.segments) == 1
	last, newest := s.lastOf(0)
	// The newest segment may be one message that exceeds the bound, so only an opening removes it.
	due := (!alone || s.appended == 0 && last >= g.first) && s.bytes > s.cfg.Bytes || s.cfg.Age > 0 && last >= g.first && time.Since(time.Unix(0, newest)) > s.cfg.Age
	s.mu.Unlock()
	if !due {
		return false, nil
	}
	if alone { // the name of an empty segment keeps the numbering
		return s.retire(last)
	}

	// What a restart would look for in the segment is saved first.
	s.saving.Lock()
	stale := s.cfg.Backlog && s.saved.Taken < last ||
		slices.ContainsFunc(s.saved.Names, func(n Name) bool { return n.Taken >= g.first-1 && n.Taken < last })
	s.saving.Unlock()
	if stale {
		if err := s.save(false); err != nil {
			return false, err
		}
	}
	if s.cfg.Retain {
		if err := s.saveValues(last); err != nil {
			return false, err
		}
	}

	// It leaves the list first, or a reader would take it for damaged.
	s.mu.Lock()
	file := g.file
	g.file, s.segments, s.bytes = nil, s.segments[1:], s.bytes-g.size
	s.mu.Unlock()
	if file != nil {
		_ = file.Close() // what it had to write is no longer wanted
	}
	s.doomed = append(s.doomed, s.pathOf(g))
	s.sweep()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.review()
	return true, nil
}

// sweep removes trimmed files. On Windows that fails while a subscriber reads one.
func (s *Store) sweep() {
	s.doomed = slices.DeleteFunc(s.doomed, func(path string) bool {
		err := s.cfg.Disk.Remove(path)
		return err == nil || errors.Is(err, fs.ErrNotExist)
	})
}

// retire begins a segment after the message last, unless more has come meanwhile.
func (s *Store) retire(last int64) (bool, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.last != last {
		return false, nil
	}
	return true, s.rotate()
}
