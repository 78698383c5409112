package store_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/store"
	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// The sample was written by the first release with a store, and must never be changed. Its
// oldest messages have gone. It has runs of up to ten, a gap, a name and retained values.
const (
	sample                  = "testdata/format1"
	sampleFirst, sampleLast = 41, 120
	sampleGap, sampleTaken  = 100, 75
)

var makeSample = flag.String("sample", "", "write a store like the sample to this `directory`")

func withValues(cfg socket.Config) socket.Config {
	cfg.Retain = 1 << 20
	return cfg
}

func TestMakeASample(t *testing.T) {
	cfg := withValues(at(cmp.Or(*makeSample, t.TempDir())))
	cfg.Store.Bytes = 15 << 10
	s, url := open(t, cfg)
	sub, err := pubsub.Config{Name: "reader"}.NewSubscriber(Context(t), url)
	OK(t, err)
	for first := 1; first < sampleLast; first += 10 {
		OK(t, s.SendAll(Context(t), 0, 0, func(to *outbox.Batch) {
			for seq := first; seq < first+10; seq++ {
				topic := topicOf(seq)
				to.Put(wire.Prefix{Text: topic, Sep: '|', HasSep: true}, Payload(seq, sizeOf(seq)))
			}
		}))
		OK(t, s.Flush(Context(t)))
		for seq := first; seq < first+10 && seq <= sampleTaken; seq++ {
			_, err := sub.Recv(Context(t))
			OK(t, err)
		}
		if first+9 == sampleGap {
			OK(t, errors.Join(sub.Close(), s.BreakLinks(Context(t))))
		}
	}
	Eventually(t, "the oldest have gone", func() bool { return look(t, cfg.Store.Dir).BytesAfter(0) <= cfg.Store.Bytes })
	OK(t, s.Shutdown(Context(t)))
	isWhole(t, read(t, cfg.Store.Dir))
}

func isWhole(t *testing.T, all files) {
	t.Helper()
	for _, c := range []struct {
		cfg   pubsub.Config
		first int
	}{{oldest, sampleFirst}, {pubsub.Config{Name: "reader"}, sampleTaken + 1}, {pubsub.Config{}, sampleLast - 4}} {
		s, url := open(t, withValues(hastily(all.write(t))))
		got := finish(t, s, url, c.cfg)
		if c.first <= sampleGap && got.gaps[sampleGap] == nil {
			t.Fatalf("its gap is missing: %v", got)
		}
		delete(got.gaps, sampleGap)
		got.is(t, c.first, sampleLast)
	}
}

func TestFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	all := read(t, sample)
	isWhole(t, all)
	dir := all.write(t)
	shelf := look(t, dir)
	s, url := open(t, withValues(at(dir)))
	if len(shelf.Values.Frames) == 0 || s.Stream() != hex.EncodeToString(shelf.State.Stream) {
		t.Errorf("the stream is %s, and was %+v", s.Stream(), shelf.State)
	}
	OK(t, send(t, s, sampleLast+1, sampleLast+1))
	finish(t, s, url, pubsub.Config{Start: pubsub.AtSeq(sampleLast + 1)}).has(t, sampleLast+1)
}

func (o outcome) has(t *testing.T, seq int) {
	t.Helper()
	if !slices.Contains(o.seqs, seq) {
		t.Fatalf("%d is missing: %v", seq, o)
	}
}

// costs checks that only so many messages are missing from a sample, and that they are counted.
func costs(t *testing.T, all files, what string, least, most int) {
	t.Helper()
	s, url := open(t, hastily(all.write(t)))
	OK(t, send(t, s, sampleLast+1, sampleLast+1))
	got := finish(t, s, url, pubsub.Config{Start: pubsub.AtSeq(sampleFirst)})
	if got.has(t, sampleLast+1); len(got.seqs)+int(got.missed) != sampleLast-sampleFirst+2 || int(got.missed) < least || int(got.missed) > most {
		t.Fatalf("%s: %v", what, got)
	}
}

func TestAFlippedBitCostsOnlyWhatItHits(t *testing.T) {
	t.Parallel()
	all, random := read(t, sample), rand.New(rand.NewPCG(1, 2))
	const header = 72
	for _, name := range slices.Sorted(maps.Keys(all)) {
		for i := 0; i < 40 && len(all[name]) > 0; i++ {
			flipped, at := maps.Clone(all), random.IntN(len(all[name]))
			if i < 26 {
				at = i*4 + random.IntN(4) // each field of the header, and of the first record's head
			}
			flipped[name] = bytes.Clone(all[name])
			flipped[name][at] ^= 1 << random.IntN(8)
			if strings.HasSuffix(name, ".segment") && at >= header {
				costs(t, flipped, fmt.Sprint(name, " at ", at), 1, 10)
			} else {
				isWhole(t, flipped)
			}
		}
	}
}

func TestAMissingOrRuinedSegmentIsACountedGap(t *testing.T) {
	t.Parallel()
	all := read(t, sample)
	for name, content := range all {
		for what, ruined := range map[string][]byte{"missing": nil, "empty": {}, "halved": content[:len(content)/2], "zeroed": make([]byte, len(content))} {
			if left := maps.Clone(all); strings.HasSuffix(name, ".segment") {
				if left[name] = ruined; ruined == nil {
					delete(left, name)
				}
				costs(t, left, name+" "+what, 1, 23)
			}
		}
	}
}

func TestWithoutItsStateAStoreIsANewStreamThatTellsNames(t *testing.T) {
	t.Parallel()
	all := read(t, sample)
	stream := look(t, sample).State.Stream
	delete(all, "mangrove.state")
	s, url := open(t, hastily(all.write(t)))
	got := finish(t, s, url, pubsub.Config{Name: "reader"})
	if got.gaps[0] == nil || s.Stream() == hex.EncodeToString(stream) {
		t.Errorf("the stream is %s: %v", s.Stream(), got)
	}
	got.gaps = nil
	got.is(t, sampleFirst, sampleLast)
}

func TestWhatIsNotOursIsRefusedAndUntouched(t *testing.T) {
	t.Parallel()
	all := read(t, sample)
	delete(all, "mangrove.lock")
	cases := map[string]files{`"notes.txt"`: {"notes.txt": []byte("mine")}, `"41.segment"`: {"41.segment": nil}}
	for _, name := range []string{"mangrove.state", "mangrove.values", "00000000000000000041.segment"} {
		later := maps.Clone(all)
		later[name] = append(binary.BigEndian.AppendUint32([]byte("MANGROVE"), 2), bytes.Repeat([]byte("anything"), 20)...)
		cases[name+": it has format 2"] = later
	}
	for want, content := range cases {
		dir := content.write(t)
		before := read(t, dir)
		_, err := pubsub.Config{Store: dir}.NewPublisher(Context(t), URL(t, "mem"))
		if Mentions(t, err, dir, want); !reflect.DeepEqual(read(t, dir), before) {
			t.Errorf("%s: the directory has changed", want)
		}
	}
	_, err := pubsub.Config{Store: all.write(t), Separator: ":"}.NewPublisher(Context(t), URL(t, "mem"))
	Mentions(t, err, `the separator "|"`, `":"`)
}

// A small disk has room for so many more bytes, and gets back what is removed.
type small struct {
	hasty
	room *atomic.Int64
}

func (d small) use(size int) (int, error) {
	if left := d.room.Add(-int64(size)); left < 0 {
		d.room.Store(0)
		return max(0, size+int(left)), syscall.ENOSPC
	}
	return size, nil
}

func (d small) free(path string) {
	if info, err := os.Stat(path); err == nil {
		d.room.Add(info.Size())
	}
}

func (d small) Remove(path string) error { d.free(path); return os.Remove(path) }

func (d small) Replace(path string, content []byte) error {
	if d.room.Load() < int64(len(content)) {
		return syscall.ENOSPC
	}
	d.room.Add(-int64(len(content)))
	d.free(path)
	return d.hasty.Replace(path, content)
}

func (d small) Open(path string) (store.File, error) {
	f, err := d.hasty.Open(path)
	return smallFile{f, d}, err
}

type smallFile struct {
	store.File
	disk small
}

func (f smallFile) WriteAt(p []byte, offset int64) (int, error) {
	n, full := f.disk.use(len(p))
	n, err := f.File.WriteAt(p[:n], offset)
	return n, errors.Join(full, err)
}

func TestAFullDiskIsAnErrorAndTheStoreOpensOnIt(t *testing.T) {
	t.Parallel()
	for room := int64(300 << 10); room < 320<<10; room += 1237 {
		cfg, disk := at(t.TempDir()), small{room: new(atomic.Int64)}
		cfg.Store.Disk, cfg.Store.Bytes, cfg.Backlog = disk, 256<<10+room%2<<30, true // with one segment or many
		disk.room.Store(room)
		s, _ := open(t, cfg)
		confirmed, err := 0, error(nil)
		for err == nil {
			if err = cmp.Or(send(t, s, confirmed+1, confirmed+7), s.Flush(Context(t))); err == nil {
				confirmed += 7
			}
		}
		refused, closed := send(t, s, 1, 1), s.Shutdown(Context(t))
		if !errors.Is(err, syscall.ENOSPC) || !errors.Is(refused, syscall.ENOSPC) || !errors.Is(closed, pubsub.ErrLost) || !errors.Is(closed, syscall.ENOSPC) {
			t.Fatalf("%v; then %v; then %v", err, refused, closed)
		}
		s, url := open(t, cfg)
		got := finish(t, s, url, pubsub.Config{})
		if len(got.seqs) < confirmed || got.gaps[len(got.seqs)] == nil {
			t.Fatalf("with room for %d, %d were confirmed: %v", room, confirmed, got)
		}
		delete(got.gaps, len(got.seqs))
		got.is(t, 1, len(got.seqs))

		cfg.Store.Bytes = 32 << 10 // which makes room
		s, _ = open(t, cfg)
		OK(t, errors.Join(send(t, s, 1, 100), s.Shutdown(Context(t))))
	}
}

// FuzzReader changes one file of the sample. Whatever is read must be what was stored.
func FuzzReader(f *testing.F) {
	all := read(f, sample)
	names := slices.Sorted(maps.Keys(all))
	for i, name := range names {
		f.Add(uint8(i), uint16(80), uint16(0), []byte("MANGROVE\x00\x00\x00\x01"))
		f.Add(uint8(i), uint16(len(all[name])), uint16(0), all[names[0]])
		f.Add(uint8(i), uint16(33), uint16(0), []byte("shifted"))
		f.Add(uint8(i), uint16(100), uint16(2000), []byte{})
	}
	f.Fuzz(func(t *testing.T, which uint8, at, cut uint16, insert []byte) {
		left, name := maps.Clone(all), names[int(which)%len(names)]
		from := min(int(at), len(all[name]))
		left[name] = slices.Concat(all[name][:from], insert, all[name][min(from+int(cut), len(all[name])):])
		shelf, err := store.Look(left.write(t))
		if err != nil {
			Mentions(t, err, "has format")
			return
		}
		last := int64(0)
		for m, err := range shelf.Messages(0) {
			seq := int(m.Seq)
			if OK(t, err); m.Seq <= last || !bytes.Equal(m.Body, append([]byte(topicOf(seq)+"|"), Payload(seq, sizeOf(seq))...)) {
				t.Fatalf("message %d after %d is %q", m.Seq, last, m.Body)
			}
			if before, _, err := shelf.Before(m.Time.UnixNano()); seq%10 == 1 && (err != nil || before >= m.Seq) {
				t.Fatalf("its time leads past message %d, to %d: %v", m.Seq, before+1, err)
			}
			last = m.Seq
		}
	})
}

func TestTheFilesAreTheOwnersAndHaveOneWriter(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "deep", "store")
	s, _ := open(t, withValues(at(dir)))
	OK(t, send(t, s, 1, 1))
	if _, err := (pubsub.Config{Store: dir}).NewPublisher(Context(t), URL(t, "mem")); !errors.Is(err, store.ErrInUse) {
		t.Errorf("a second publisher got %v", err)
	}
	OK(t, s.Shutdown(Context(t)))
	for name := range maps.Keys(read(t, dir)) {
		for _, path := range []string{dir, filepath.Join(dir, name)} {
			if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s: %v, %v", path, info.Mode(), err)
			}
		}
	}
}

func TestAFailedStartIsNoCrash(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, _ := open(t, hastily(dir))
	OK(t, errors.Join(send(t, s, 1, 10), s.Shutdown(Context(t))))
	before := read(t, dir)
	cfg := hastily(dir).Store
	cfg.Format.Sep = '|'
	failed, err := store.Open(cfg)
	OK(t, err)
	if failed.Abandon(); !maps.EqualFunc(read(t, dir), before, bytes.Equal) {
		t.Error("the store has changed")
	}
	if s, _ = open(t, hastily(dir)); s.Crashed() {
		t.Error("it counts as a crash")
	}
}
