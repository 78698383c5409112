package store_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/store"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func sizeOf(seq int) int { return 8 + seq*37%300 }

func topicOf(seq int) string { return fmt.Sprint("t", seq%5) }

// open makes a publisher on a disk of the test's own, which the public API has no way to.
func open(t *testing.T, cfg socket.Config) (*socket.Socket, string) {
	t.Helper()
	cfg.Link, cfg.Protocol, cfg.Format = Link(), socket.Pub, filter.Format{Sep: '|'}
	s, err := socket.New(cfg)
	OK(t, err)
	t.Cleanup(func() { _ = s.Shutdown(t.Context()) })
	url := URL(t, "mem")
	OK(t, s.Open(Context(t), url, socket.Listen))
	return s, url
}

func at(dir string) socket.Config {
	return socket.Config{Store: store.Config{Dir: dir, Bytes: 256 << 10}}
}

// send publishes the messages with these numbers.
func send(t *testing.T, s *socket.Socket, first, last int) (err error) {
	for ctx, seq := Context(t), first; seq <= last && err == nil; seq++ {
		err = s.Send(ctx, topicOf(seq), Payload(seq, sizeOf(seq)))
	}
	return err
}

// An outcome is what a subscriber has had. Every message in it was intact and had its number.
type outcome struct {
	seqs   []int
	missed int64
	gaps   map[int]error // by the number of the message before
}

// finish closes a publisher under a new subscriber, and returns all that this gets.
func finish(t *testing.T, s *socket.Socket, url string, cfg pubsub.Config) outcome {
	t.Helper()
	cfg.Logger, cfg.UntilClose = Link().Logger, true
	sub, err := cfg.NewSubscriber(Context(t), url)
	OK(t, err)
	defer sub.Close()
	defer Go(t, func() (err error) {
		if s.Config().Backlog { // closing would leave what is not yet taken to the next publisher
			err = s.WaitTaken(Context(t))
		}
		return errors.Join(err, s.Shutdown(Context(t)))
	})()
	o, last := outcome{gaps: map[int]error{}}, 0
	for m, err := range sub.Messages(Context(t)) {
		if gap, ok := errors.AsType[*pubsub.GapError](err); ok {
			o.missed, o.gaps[last] = o.missed+gap.Missed, errors.Join(o.gaps[last], gap)
			continue
		}
		seq := int(m.Seq)
		if OK(t, errors.Join(err, Is(m.Payload, seq, sizeOf(seq)))); seq <= last || m.Topic != topicOf(seq) {
			t.Fatalf("message %d on %q came after %d", seq, m.Topic, last)
		}
		o.seqs, last = append(o.seqs, seq), seq
	}
	return o
}

var oldest = pubsub.Config{Start: pubsub.Oldest}

func (o outcome) is(t *testing.T, first, last int) {
	t.Helper()
	if len(o.gaps) > 0 || len(o.seqs) != last-first+1 || len(o.seqs) > 0 && (o.seqs[0] != first || o.seqs[len(o.seqs)-1] != last) {
		t.Fatalf("want %d to %d, got %v", first, last, o)
	}
}

func (o outcome) String() string {
	n := min(len(o.seqs), 3)
	return fmt.Sprintf("%d messages, %v to %v, and the gaps %v", len(o.seqs), o.seqs[:n], o.seqs[len(o.seqs)-n:], o.gaps)
}

// files is the content of a directory.
type files map[string][]byte

func read(t testing.TB, dir string) files {
	t.Helper()
	entries, err := os.ReadDir(dir)
	OK(t, err)
	all := files{}
	for _, entry := range entries {
		all[entry.Name()], err = fs.ReadFile(os.DirFS(dir), entry.Name())
		OK(t, err)
	}
	return all
}

func (all files) write(t testing.TB) (dir string) {
	dir = t.TempDir()
	for name, content := range all {
		OK(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return dir
}

// hasty is the system's disk without the waits, for tests that open many stores.
type hasty struct{ store.System }

type hastyFile struct{ store.File }

func (hastyFile) Sync() error      { return nil }
func (hasty) SyncDir(string) error { return nil }

func (h hasty) Open(path string) (store.File, error) {
	f, err := h.System.Open(path)
	return hastyFile{f}, err
}

func (hasty) Replace(path string, content []byte) error {
	_ = os.Remove(path) // ext4 flushes a file that is overwritten
	return os.WriteFile(path, content, 0o600)
}

func hastily(dir string) socket.Config {
	cfg := at(dir)
	cfg.Store.Disk = hasty{}
	return cfg
}
