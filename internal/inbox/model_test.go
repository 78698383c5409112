package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

const (
	ahead = 100_000
	gap   = -1 // in a link's list of message numbers
)

// A link is a source that the test feeds, and the model of what it still owes.
type link struct {
	source   *inbox.Source[*link]
	endpoint string
	owed     []int
	elders   []*link // of its endpoint, and hung up before it came

	mu          sync.Mutex
	changed     sync.Cond
	unread      []wire.Run
	end         error
	interrupted bool
}

func (l *link) with(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	l.changed.Broadcast()
}

func (l *link) Read() (run wire.Run, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.unread) == 0 && l.end == nil && !l.interrupted {
		l.changed.Wait()
	}
	switch {
	case l.interrupted:
		l.interrupted = false
		return run, wire.ErrInterrupted
	case len(l.unread) == 0:
		return run, l.end
	}
	run, l.unread = l.unread[0], l.unread[1:]
	return run, nil
}

func (l *link) Interrupt() { l.with(func() { l.interrupted = true }) }

func (l *link) HungUp() (gone bool) {
	l.with(func() { gone = l.end != nil })
	return gone
}

type gapError struct{ from *link }

func (gapError) Error() string { return "a gap" }

func attach(in *inbox.Inbox[*link], l *link) {
	l.changed.L = &l.mu
	l.source = in.Add(l, l.endpoint, ahead)
	l.source.Connect(l)
	go func() {
		if errors.Is(l.source.Pump(), io.EOF) {
			l.source.End(nil)
		} else {
			l.source.End(gapError{l})
		}
	}()
}

func TestInboxAgainstPlainSlices(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			in := inbox.New(inbox.Config[*link]{Format: filter.Format{Raw: true}})
			in.Edit(func(set *filter.Set) { set.Add(filter.Pattern{Prefix: true}) })
			var links []*link
			var kept [][]byte
			next, gaps := 0, int64(0)
			defer func() {
				for _, l := range links {
					l.with(func() { l.end = io.EOF })
				}
				in.Close(io.ErrClosedPipe, false)
			}()
			open := func(t *rapid.T) *link {
				open := slices.DeleteFunc(slices.Clone(links), (*link).HungUp)
				if len(open) == 0 {
					t.Skip()
				}
				return open[rapid.IntRange(0, len(open)-1).Draw(t, "link")]
			}
			owes := func(l *link) bool { return len(l.owed) > 0 }
			take := func(t *rapid.T) (more bool) {
				ctx, cancel := context.WithTimeout(context.Background(), time.Second)
				defer cancel()
				_, payload, from, _, err := in.Recv(ctx)
				n := gap
				if g, ok := errors.AsType[gapError](err); ok {
					from, gaps = g.from, gaps+1
				} else if err != nil {
					if slices.ContainsFunc(links, owes) || !errors.Is(err, context.DeadlineExceeded) {
						t.Fatalf("with messages to come: %v", err)
					}
					return false
				} else if n, err = testkit.Number(payload); err != nil {
					t.Fatal(err)
				}
				if len(from.owed) == 0 || from.owed[0] != n || slices.ContainsFunc(from.elders, owes) {
					t.Fatalf("got %d from a link that owes %v, or ahead of a link that left before", n, from.owed)
				}
				from.owed, kept = from.owed[1:], append(kept, payload)
				return true
			}
			t.Repeat(map[string]func(*rapid.T){
				"attach": func(t *rapid.T) {
					l := &link{endpoint: fmt.Sprint(rapid.IntRange(0, 1).Draw(t, "endpoint"))}
					for _, other := range links {
						if other.endpoint == l.endpoint && other.HungUp() {
							l.elders = append(l.elders, other)
							other.source.Precede()
						}
					}
					links = append(links, l)
					attach(in, l)
				},
				"send": func(t *rapid.T) {
					l := open(t)
					for range rapid.IntRange(1, 8).Draw(t, "runs") {
						sizes := rapid.SliceOfN(rapid.SampledFrom([]int{8, 9, 200, 5000, 20_000}), 1, 4).Draw(t, "sizes")
						run := wire.NewRun(90_000)
						for _, size := range sizes {
							run.Add(wire.Prefix{}, testkit.Payload(next, size))
							l.owed, next = append(l.owed, next), next+1
						}
						l.with(func() { l.unread = append(l.unread, run) })
					}
				},
				"hang up": func(t *rapid.T) {
					l, end := open(t), io.EOF
					if rapid.Bool().Draw(t, "broken") {
						end, l.owed = io.ErrUnexpectedEOF, append(l.owed, gap)
					}
					l.with(func() { l.end = end })
				},
				"receive": func(t *rapid.T) {
					for range rapid.IntRange(1, 10).Draw(t, "count") {
						take(t)
					}
				},
				"pause": func(*rapid.T) { time.Sleep(time.Second) }, // pumps take their links back
				"": func(t *rapid.T) {
					synctest.Wait()
					for _, l := range links {
						queued := l.source.Counts().ReceivedBytes
						for _, payload := range kept {
							queued -= int64(len(payload))
						}
						if queued > ahead+90_000 {
							t.Fatalf("%d bytes were read ahead", queued)
						}
					}
				},
			})
			for take(t) {
				continue
			}
			for _, payload := range kept { // buffers have been reused since
				if _, err := testkit.Number(payload); payload != nil && err != nil {
					t.Fatal(err)
				}
			}
			if n := in.Totals(); n.Received != int64(next) || n.Gaps != gaps {
				t.Fatalf("after %d messages and %d gaps: %+v", next, gaps, n)
			}
		})
	})
}

func TestMain(m *testing.M) {
	testkit.Seeded()
	m.Run()
}
