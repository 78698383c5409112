package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
)

// Config describes a store.
type Config struct {
	Dir     string
	Bytes   int64
	Age     time.Duration // 0 for no limit
	Format  filter.Format
	Backlog bool // nothing goes that is not taken
	Retain  bool
	Disk    Disk // nil for the system's
}

// ErrInUse is why a store can't be opened twice.
var ErrInUse = errors.New("another publisher is using it")

// claim locks a directory and reads it, unless it is not ours to change.
func claim(dir string) (*flock.Flock, *Shelf, error) {
	if _, err := list(dir); err != nil { // before the lock, which would leave a file in somebody else's directory
		return nil, nil, err
	}
	// A predecessor that has just been killed may need a moment to let go.
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	lock := flock.New(filepath.Join(dir, lockFile))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, nil, ErrInUse
	} else if err != nil {
		return nil, nil, err
	}
	shelf, err := list(dir)
	if err != nil {
		_ = lock.Close() // nothing was written under it
	}
	return lock, shelf, err
}

// Open opens a store or makes one. The caller must call Abandon, or else Keep and in the end Close.
func Open(cfg Config) (s *Store, err error) {
	defer func() { err = describe(cfg.Dir, err) }()
	cfg.Disk = cmp.Or[Disk](cfg.Disk, System{})
	dir, err := filepath.Abs(cfg.Dir) // the program may change its own
	if err == nil {
		err = makeDir(dir, cfg.Disk)
	}
	if err != nil {
		return nil, err
	}
	s = &Store{cfg: cfg, segmentSize: min(max(cfg.Bytes/16, 4<<10), 64<<20), syncDue: await.NewBell(), trimDue: await.NewBell()}
	if s.lock, s.Shelf, err = claim(dir); err != nil {
		return nil, err
	}
	if err = s.recover(); err != nil {
		s.Abandon()
		return nil, err
	}
	return s, nil
}

func makeDir(dir string, disk Disk) error {
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := makeDir(parent, disk); err != nil {
			return err
		}
	}
	return cmp.Or(os.MkdirAll(dir, 0o700), disk.SyncDir(parent))
}

func (s *Store) recover() error {
	state, format := s.State, s.cfg.Format
	if stored := (filter.Format{Sep: state.Separator, Raw: state.Raw}); state.Stream != nil && stored != format {
		return fmt.Errorf("its messages have %v, and this publisher has %v", stored, format)
	}
	tail, err := s.findEnd()
	if err != nil {
		return err
	}
	if state.Closed {
		s.closedState = state.encode()
	}
	before, _ := s.Span()
	if s.Crashed = !state.Closed && s.last > 0; state.Stream == nil {
		// Without its state the stream is another, so that subscribers are told of a gap.
		state = State{Stream: make([]byte, IDSize), Secret: make([]byte, IDSize), Separator: format.Sep, Raw: format.Raw}
		state.Taken, state.NamesLost = before, s.last
		_, _ = rand.Read(state.Stream) // it never fails
		_, _ = rand.Read(state.Secret)
	}
	// After a power failure, messages may be gone that a subscriber has had, or was owed.
	boot := s.cfg.Disk.Boot()
	if state.Lives != nil && !state.Closed {
		state.BreaksMade += 1 << 10 // subscribers may have heard of some that were not saved
	}
	if state.Lives != nil && !state.Closed && (boot == "" || boot != state.Boot) {
		state.Breaks = append(state.Breaks, Break{s.last, state.BreaksMade})
	}
	if s.Values.Last < before { // messages that may have replaced them are gone
		s.Values = Values{}
	}
	life := Life{mathrand.Int64N(largest), s.last}
	if n := len(state.Lives) - 1; state.Unseen && n >= 0 { // so that attempts which fail crowd out no real ones
		life.After, state.Lives = min(life.After, state.Lives[n].After), state.Lives[:n]
	}
	state.Lives, state.Unseen = append(state.Lives[max(0, len(state.Lives)+1-MaxLives):], life), false
	state.Held = s.BacklogEnd()
	state.Last, state.Closed, state.Boot, state.Backlog = s.last, false, boot, s.cfg.Backlog
	s.State, s.saved, s.synced, s.taken, s.valuesLast = state, state, state.Synced, state.Taken, s.Values.Last

	for _, name := range s.temps {
		_ = s.cfg.Disk.Remove(s.path(name)) // it only takes room
	}
	if err := s.replace(stateFile, state.encode()); err != nil {
		return err
	}
	return s.reopen(tail)
}

// reopen cuts off a torn tail, and opens the segments that a kill may have left unsynced.
func (s *Store) reopen(tail record) (err error) {
	for i := s.index(s.synced); i < len(s.segments) && err == nil; i++ {
		s.dirDirty = true
		s.segments[i].file, err = s.cfg.Disk.Open(s.pathOf(s.segments[i]))
	}
	// Where the last segment doesn't reach the last number, it is left as it is, and the next is begun.
	if n := len(s.segments) - 1; n >= 0 && err == nil && tail.last() == s.last {
		g := s.segments[n]
		if tail.count == 0 { // its header may be torn too
			s.segments = s.segments[:n]
			err = errors.Join(g.file.Close(), s.rotate())
		} else {
			s.active, g.size = g, tail.end()
			err = g.file.Truncate(g.size)
		}
	}
	s.bytes = s.BytesAfter(0)
	return err
}

// The reserve is given up when the disk is full, so that the store can still
// note what is taken, and be opened.
const reserveSize = 256 << 10

func (s *Store) makeReserve() {
	if _, err := os.Stat(s.path(reserveFile)); err != nil {
		noise := make([]byte, min(reserveSize, s.cfg.Bytes/4)) // zeros might be compressed away
		_, _ = rand.Read(noise)
		_ = s.cfg.Disk.Replace(s.path(reserveFile), seal(noise[:len(noise)/2])) // a store works without it
	}
}

func (s *Store) replace(name string, content []byte) error {
	disk := s.cfg.Disk
	err := disk.Replace(s.path(name), content)
	if err != nil && disk.Remove(s.path(reserveFile)) == nil {
		err = disk.Replace(s.path(name), content)
	}
	if err != nil {
		return err
	}
	return disk.SyncDir(s.dir)
}

// Exposed reports whether the store has a backlog that this publisher doesn't hold.
func (s *Store) Exposed() bool {
	before, _ := s.Span()
	return !s.cfg.Backlog && s.State.Held > max(s.State.Taken, before)
}

// Forget removes a name's place from a store that is not in use.
func Forget(dir, name string) (err error) {
	if _, err := os.Stat(filepath.Join(dir, stateFile)); err != nil { // or else the lock would be left behind
		return describe(dir, err)
	}
	s := &Store{cfg: Config{Disk: System{}}}
	if s.lock, s.Shelf, err = claim(dir); err != nil {
		return describe(dir, err)
	}
	defer s.lock.Close()
	i := slices.IndexFunc(s.State.Names, func(n Name) bool { return string(n.Name) == name })
	if i < 0 {
		return describe(dir, fmt.Errorf("it has no name %q", name))
	}
	s.State.Names = slices.Delete(s.State.Names, i, i+1)
	return describe(dir, s.replace(stateFile, s.State.encode()))
}
