package store

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Store is a shelf with its one writer. One goroutine at a time may Append; the
// other methods are safe for concurrent use. After any failure to write, it takes no more.
type Store struct {
	*Shelf
	Crashed bool // its last publisher did not close it

	cfg              Config
	segmentSize      int64
	lock             *flock.Flock
	owner            Owner
	syncDue, trimDue await.Bell
	stop             context.CancelFunc
	running          sync.WaitGroup
	seen             atomic.Bool
	closedState      []byte   // the state's file as Open found it, if that was closed
	doomed           []string // trimmed files that could not be removed yet; the trimming goroutine's

	writing sync.Mutex // guards the next three, and comes before the other locks
	active  *segment   // nil until the next Append begins one
	began   int64      // the time of its first record in this life
	scratch []byte

	saving     sync.Mutex // guards the next two
	saved      State
	valuesLast int64 // as saved

	// The shelf's lock guards the rest.
	bytes, appended int64
	valuesBytes     int64 // appended, when the values were last saved
	taken           int64
	full            bool
	dirDirty        bool
	synced          int64
	asked, answered int64 // rounds of syncing
	urgent          bool  // the next round saves the marks too
	failure         error
	progress        await.Signal
}

// An Owner is the publisher as its store sees it.
type Owner struct {
	Marks  func() Marks
	Values func() Values
	// Hold says whether more messages must wait. It is called with the store's lock.
	Hold func(bool)
	// Failed is called once, with that lock too.
	Failed func(error)
}

// Keep starts to sync and to trim the store in the background.
func (s *Store) Keep(owner Owner) {
	ctx, stop := context.WithCancel(context.Background())
	s.owner, s.stop, s.Values = owner, stop, Values{}
	s.note(s.tidy(false)) // a lower bound makes room before anything is written
	s.makeReserve()
	// Syncing can take long, and must not keep old segments from going.
	for bell, work := range map[await.Bell]func(ticked bool) error{s.syncDue: s.sync, s.trimDue: s.tidy} {
		s.running.Go(func() {
			tick := time.NewTicker(syncEvery)
			defer tick.Stop()
			for ticked := false; ctx.Err() == nil; {
				s.note(work(ticked))
				select {
				case <-tick.C:
					ticked = true
				case <-bell:
					ticked = false
				case <-ctx.Done():
				}
			}
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.review()
}

// Show returns the store's lives, for a peer.
func (s *Store) Show() []Life {
	s.seen.Store(true)
	return s.State.Lives
}

// note keeps the first failure.
func (s *Store) note(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.failure == nil {
		s.failure = describe(s.cfg.Dir, err)
		s.owner.Failed(s.failure)
		s.progress.Broadcast()
	}
}

func (s *Store) failed() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// Append hands a run to the operating system, after which no kill can lose it.
func (s *Store) Append(run wire.Run) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.failed() == nil {
		err := s.write(run)
		if s.note(err); err == nil {
			return nil // it is in the store, whatever else has failed meanwhile
		}
	}
	return s.failed()
}

func (s *Store) write(run wire.Run) error {
	now := max(time.Now().UnixNano(), s.newest)
	if g := s.active; g == nil || g.size > int64(headerSize) && (g.size+int64(len(run.Data)) > s.segmentSize || s.cfg.Age > 0 && now-s.began > int64(s.cfg.Age/16)) {
		if err := s.rotate(); err != nil {
			return err
		}
	}
	g := s.active
	if g.size == int64(headerSize) {
		s.began = now
	}
	r := record{offset: g.size, first: s.last + 1, time: now, size: len(run.Data), count: run.Count, sum: checksum(run.Data)}
	rest := run.Data
	if s.scratch = g.appendHead(s.scratch[:0], r); len(rest) <= 16<<10 { // a copy costs less than a second write
		s.scratch, rest = append(s.scratch, rest...), nil
	}
	_, err := g.file.WriteAt(s.scratch, r.offset)
	if err == nil && rest != nil {
		_, err = g.file.WriteAt(rest, r.offset+recordHead)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes, s.appended = s.bytes+r.end()-g.size, s.appended+r.end()-g.size
	g.size, s.last, s.newest = r.end(), r.last(), now
	s.review()
	return nil
}

// rotate begins a segment. The last one is closed once it is synced.
func (s *Store) rotate() (err error) {
	g := &segment{first: s.last + 1, since: s.newest, size: int64(headerSize)}
	order.PutUint32(g.mark[:], rand.Uint32())
	if g.file, err = s.cfg.Disk.Open(s.pathOf(g)); err != nil {
		return err
	}
	if err = g.file.Truncate(0); err == nil {
		_, err = g.file.WriteAt(g.encode(), 0)
	}
	if err != nil {
		return errors.Join(err, g.file.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.segments, s.active, s.bytes, s.dirDirty = append(s.segments, g), g, s.bytes+g.size, true
	return nil
}

// Close syncs and saves all, and returns the store's failure, if it has had one.
func (s *Store) Close() error {
	s.stop()
	s.running.Wait()
	s.note(s.sync(true))
	if s.cfg.Retain {
		s.note(s.saveValues(s.last))
	}
	s.note(s.save(s.failed() == nil))
	s.note(s.release())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answered = math.MaxInt64 // for a Sync that has come too late
	s.progress.Broadcast()
	return s.failure
}

// Abandon is Close for a publisher that has failed to start, and so has written nothing.
func (s *Store) Abandon() {
	if s.closedState != nil {
		_ = s.replace(stateFile, s.closedState) // or else the next opening takes this one for a crash
	}
	_ = s.release()
}

func (s *Store) release() (err error) {
	for _, g := range s.segments {
		if g.file != nil {
			err = errors.Join(err, g.file.Close())
		}
	}
	return errors.Join(err, s.lock.Close())
}
