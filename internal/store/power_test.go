package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/mangrove-sp/mangrove/internal/store"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A journal is a disk that records each change, so that a test can work out what a
// power failure at any moment might have left.
type journal struct {
	hasty
	mu      sync.Mutex
	changes []change
}

type change struct {
	kind   string // open, write, truncate, sync, replace, remove, syncdir or confirm
	name   string
	offset int // or for a sync, how many changes had been made when it began; or the message confirmed
	data   []byte
}

func (j *journal) add(c change) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	if c.name = filepath.Base(c.name); c.kind == "sync" || c.kind == "syncdir" {
		c.offset = len(j.changes)
	}
	j.changes = append(j.changes, c)
	return len(j.changes)
}

func (*journal) Boot() string { return "before the failure" }

func (j *journal) Open(path string) (store.File, error) {
	j.add(change{kind: "open", name: path})
	f, err := j.hasty.Open(path)
	return journalled{f, j, path}, err
}

func (j *journal) Replace(path string, content []byte) error {
	j.add(change{kind: "replace", name: path, data: content})
	return j.hasty.Replace(path, content)
}

func (j *journal) Remove(path string) error {
	j.add(change{kind: "remove", name: path})
	return j.hasty.Remove(path)
}

func (j *journal) SyncDir(string) error { j.add(change{kind: "syncdir"}); return nil }

type journalled struct {
	store.File
	j    *journal
	path string
}

func (f journalled) WriteAt(p []byte, offset int64) (int, error) {
	f.j.add(change{"write", f.path, int(offset), bytes.Clone(p)})
	return f.File.WriteAt(p, offset)
}

func (f journalled) Truncate(size int64) error {
	f.j.add(change{kind: "truncate", name: f.path, offset: int(size)})
	return f.File.Truncate(size)
}

func (f journalled) Sync() error { f.j.add(change{kind: "sync", name: f.path}); return nil }

// wreck returns the files after a power failure that follows the changes, and what had been
// confirmed. Each unsynced sector and directory entry is there or not, as chance has it.
func wreck(changes []change, random *rand.Rand) (left files, confirmed int) {
	synced := map[string]int{}
	for _, c := range changes {
		switch c.kind {
		case "sync", "syncdir":
			synced[c.name] = c.offset
		case "confirm":
			confirmed = c.offset
		}
	}
	odds := []float64{0, 0.3, 0.9}[random.IntN(3)]
	contents, left := files{}, files{}
	for i, c := range changes {
		entered := i < synced["."] || random.Float64() < odds
		switch content := contents[c.name]; {
		case c.kind == "write":
			for at := 0; at < len(c.data); {
				sector := c.data[at:min(len(c.data), at+512-(c.offset+at)%512)]
				if i < synced[c.name] || random.Float64() < odds {
					content = append(content, make([]byte, max(0, c.offset+at+len(sector)-len(content)))...)
					copy(content[c.offset+at:], sector)
				}
				at += len(sector)
			}
			contents[c.name] = content
		case c.kind == "truncate" && (i < synced[c.name] || entered):
			contents[c.name] = content[:min(len(content), c.offset)]
		case c.kind == "replace" && entered:
			contents[c.name], left[c.name] = c.data, nil
		case c.kind == "replace":
			left[".tmp-"+c.name+"123"], contents[".tmp-"+c.name+"123"] = nil, c.data[:random.IntN(len(c.data))]
		case c.kind == "open" && entered:
			left[c.name] = nil
		case c.kind == "remove" && entered:
			delete(left, c.name)
		}
	}
	for name := range left {
		left[name] = contents[name]
	}
	return left, confirmed
}

func TestAPowerFailureAtAnyMoment(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"all is kept", "the oldest go", "backlog"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			const count = 600
			random, disk, cfg := rand.New(rand.NewPCG(1, uint64(len(mode)))), new(journal), at(t.TempDir())
			if cfg.Store.Disk, cfg.Backlog = disk, mode == "backlog"; mode == "the oldest go" {
				cfg.Store.Bytes, cfg.Retain = 32<<10, 1<<20
			}
			reader := oldest
			if cfg.Backlog {
				reader = pubsub.Config{}
			}
			for life, seq := 0, 0; life < 3; life++ {
				s, url := open(t, cfg)
				if mode == "all is kept" && life == 0 { // a name that takes nothing
					reader = pubsub.Config{Name: "idle"}
					sub, err := reader.NewSubscriber(Context(t), url)
					OK(t, err)
					OK(t, sub.Close())
				}
				for seq < (life+1)*count/3 {
					n := 1 + random.IntN(30)
					OK(t, send(t, s, seq+1, seq+n))
					if seq += n; random.IntN(4) == 0 {
						OK(t, s.Flush(Context(t)))
						disk.add(change{kind: "confirm", offset: seq})
					} else {
						Eventually(t, "it is written", func() bool { _, last := look(t, cfg.Store.Dir).Span(); return last == int64(seq) })
					}
				}
				OK(t, s.Shutdown(Context(t)))
				disk.add(change{kind: "confirm", offset: seq})
			}

			lossy := 0
			for end := range len(disk.changes) + 1 {
				left, confirmed := wreck(disk.changes[:end], random)
				cfg.Store.Dir, cfg.Store.Disk, cfg.Store.Bytes = left.write(t), hasty{}, 1<<20
				s, url := open(t, cfg)
				_, found := look(t, cfg.Store.Dir).Span()
				last := int(found) + 1
				OK(t, send(t, s, last, last))
				OK(t, s.Flush(Context(t)))
				if confirmed == 0 {
					finish(t, s, url, oldest) // it checks each message
					continue
				}
				got := finish(t, s, url, reader)
				first := 1
				if mode == "the oldest go" { // at least half of the bound is confirmed or unsynced
					first = max(1, confirmed-50)
				}
				for seq := first; seq <= confirmed; seq++ {
					if _, has := slices.BinarySearch(got.seqs, seq); !has || seq > first && got.gaps[seq-1] != nil {
						t.Fatalf("after change %d, %d were confirmed, and %d is not whole: %v", end, confirmed, seq, got)
					}
				}
				if last <= confirmed || got.seqs[len(got.seqs)-1] != last || mode != "the oldest go" && len(got.seqs)+int(got.missed) != last {
					t.Fatalf("after change %d, %d were confirmed, and the next is %d: %v", end, confirmed, last, got)
				}
				written := slices.IndexFunc(disk.changes[end:], func(c change) bool { return c.kind == "confirm" }) != 0 && disk.changes[end-1].kind == "write"
				if written && got.gaps[got.seqs[len(got.seqs)-2]] == nil {
					t.Fatalf("after change %d no gap marks the failure: %v", end, got)
				}
				if got.missed > 0 {
					lossy++
				}
			}
			if t.Logf("%d moments, %d with holes", len(disk.changes), lossy); lossy == 0 {
				t.Error("no failure left a hole, so the test shows little")
			}
		})
	}
}

func look(t *testing.T, dir string) *store.Shelf {
	t.Helper()
	shelf, err := store.Look(dir)
	OK(t, err)
	return shelf
}

func TestASubscriberThatIsAheadOfTheStoreGetsAGap(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"a power failure", "a backup"} {
		for _, reverse := range []bool{false, true} {
			url, ctx := URL(t, "tcp"), Context(t)
			cfg := pubsub.Config{Link: Link(), Store: t.TempDir(), Reverse: reverse}
			sub, err := cfg.NewSubscriber(ctx, url)
			OK(t, err)
			life := func(payloads ...string) *pubsub.Publisher {
				pub, err := cfg.NewPublisher(ctx, url)
				OK(t, err)
				OK(t, pub.WaitSubscribers(ctx, 1))
				for _, payload := range payloads {
					OK(t, pub.Publish(ctx, "", []byte(payload)))
				}
				OK(t, pub.Flush(ctx))
				return pub
			}
			pub := life("a", "b")
			if how == "a backup" {
				OK(t, pub.Close())
			}
			left := read(t, cfg.Store)
			if how == "a backup" {
				pub = life()
			}
			OK(t, errors.Join(pub.Publish(ctx, "", []byte("lost")), pub.Close()))

			// The next life has gone past the subscriber's number before they meet.
			cfg.Store = left.write(t)
			alone, err := cfg.NewPublisher(ctx, URL(t, "mem"))
			OK(t, err)
			OK(t, errors.Join(alone.PublishTopics(ctx, []string{"", ""}, []byte("new")), alone.Close()))
			OK(t, life("last").Close())

			var got []string
			for m, err := range sub.Messages(ctx) {
				if errors.Is(err, pubsub.ErrGap) {
					got = append(got, "gap")
				} else if OK(t, err); string(m.Payload) == "last" {
					break
				} else {
					got = append(got, fmt.Sprint(m.Seq, string(m.Payload)))
				}
			}
			if OK(t, sub.Close()); fmt.Sprint(got) != "[1a 2b 3lost gap 3new 4new]" {
				t.Errorf("after %s, reversed %v: %v", how, reverse, got)
			}
		}
	}
}
