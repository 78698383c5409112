package store

import (
	"context"
	"errors"
	"math"
	"os"
	"reflect"
	"time"
)

// syncEvery leaves half of a second for the sync itself.
const syncEvery = 500 * time.Millisecond

// Sync waits until a power failure can't lose what has been appended, nor the marks
// as they were at the last Urge. Callers that come together share one round.
func (s *Store) Sync(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked++
	s.syncDue.Ring()
	for round := s.asked; s.answered < round && s.failure == nil; {
		if err := s.progress.Wait(ctx, &s.mu); err != nil {
			return err
		}
	}
	return s.failure
}

// Urge says that the marks have a change that must not be lost, such as a new name.
func (s *Store) Urge() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.urgent = true
}

// sync is one round.
func (s *Store) sync(bool) (err error) {
	s.mu.Lock()
	round, last, dirDirty, urgent := s.asked, s.last, s.dirDirty, s.urgent
	var files []File
	for _, g := range s.segments[s.index(s.synced):] {
		if g.file != nil && (last > s.synced || dirDirty) {
			files = append(files, g.file)
		}
	}
	finished := s.segments[:max(0, len(s.segments)-1)]
	s.dirDirty, s.urgent = false, false
	s.mu.Unlock()

	for _, file := range files {
		if failed := file.Sync(); !errors.Is(failed, os.ErrClosed) { // or else it has been trimmed
			err = errors.Join(err, failed)
		}
	}
	if dirDirty && err == nil {
		err = s.cfg.Disk.SyncDir(s.dir)
	}
	if urgent && err == nil {
		err = s.save(false)
	}
	if err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range finished {
		if g.file != nil {
			err, g.file = errors.Join(err, g.file.Close()), nil
		}
	}
	if s.failure == nil { // a sync that follows a failed one proves nothing
		s.synced, s.answered = last, round
	}
	s.progress.Broadcast()
	return err
}

// save writes the state, if it has changed.
func (s *Store) save(closed bool) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	state := s.saved
	state.Marks, state.Closed, state.Unseen = s.owner.Marks(), closed, closed && !s.seen.Load()
	s.mu.Lock()
	state.Synced = s.synced
	s.mu.Unlock()
	if reflect.DeepEqual(state, s.saved) {
		return nil
	}
	err := s.replace(stateFile, state.encode())
	if err == nil {
		s.saved = state
	}
	return err
}

// SaveValues writes the retained values, even if no message has changed them.
func (s *Store) SaveValues() error { return s.saveValues(math.MaxInt64) }

// saveValues writes the retained values, unless those on disk reach the message seq.
func (s *Store) saveValues(seq int64) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.valuesLast >= seq {
		return nil
	}
	s.mu.Lock()
	appended := s.appended
	s.mu.Unlock()
	values := s.owner.Values()
	if err := s.replace(valuesFile, values.encode()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.valuesLast, s.valuesBytes = values.Last, appended
	return nil
}
