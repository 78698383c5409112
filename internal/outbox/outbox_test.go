package outbox_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A peer is a sink that takes runs only while it is open.
type peer struct {
	cursor *outbox.Cursor
	done   chan error

	mu      sync.Mutex
	changed sync.Cond
	credit  int // writes that may pass; negative for any number
	closed  bool
	got     []int
	want    []int // the model
}

func attach(l *outbox.Log, credit int) *peer {
	p := &peer{credit: credit, done: make(chan error, 1)}
	p.changed.L = &p.mu
	p.cursor = l.Attach(p)
	go func() { p.done <- p.cursor.Run() }()
	return p
}

func (p *peer) with(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

func (p *peer) Write(run wire.Run) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.credit == 0 && !p.closed {
		p.changed.Wait()
	}
	if p.credit--; p.closed {
		return net.ErrClosed
	}
	for body := range run.Bodies() {
		n, err := testkit.Number(body)
		if err != nil {
			n = -1
		}
		p.got = append(p.got, n)
	}
	return nil
}

func (p *peer) TryWrite(run wire.Run) (free bool) {
	p.with(func() { free = p.credit != 0 })
	return free && p.Write(run) == nil
}

func (p *peer) Progress() (mark int64, _ int) {
	p.with(func() { mark = int64(len(p.got)) })
	return mark, 0
}
func (p *peer) Finish() {}
func (p *peer) Abort()  { _ = p.Close() }
func (p *peer) Close() error {
	p.with(func() { p.closed = true })
	return nil
}

func TestLogAgainstPlainSlices(t *testing.T) {
	testkit.Seeded()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			mode := rapid.SampledFrom([]string{"plain", "hold", "drop"}).Draw(t, "mode")
			limit := rapid.IntRange(1, 20_000).Draw(t, "limit")
			l := outbox.New(outbox.Config{Limit: limit, Hold: mode == "hold", Drop: mode == "drop"})
			var peers []*peer
			var held []int
			next, discarded, furthest := 0, int64(0), -1
			defer func() {
				for _, p := range peers {
					p.Abort()
					p.cursor.Stop(nil)
				}
			}()
			pick := func(t *rapid.T) int {
				if len(peers) == 0 {
					t.Skip()
				}
				return rapid.IntRange(0, len(peers)-1).Draw(t, "peer")
			}
			check := func(p *peer) {
				n := p.cursor.Counts()
				inOrder := slices.IsSorted(p.got) && len(slices.Compact(slices.Clone(p.got))) == len(p.got) && !slices.Contains(p.got, -1)
				if !inOrder || n.Sent != int64(len(p.got)) || n.Accepted != int64(len(p.want)) || n.Accepted != n.Sent+n.Waiting+n.Dropped ||
					mode != "drop" && !slices.Equal(p.got, p.want[:len(p.got)]) || p.credit < 0 && n.Waiting > 0 ||
					n.WaitingBytes > int64(limit+4*13_000) {
					t.Fatalf("got %v\nwant %v\ncounts %+v", p.got, p.want, n)
				}
			}
			t.Repeat(map[string]func(*rapid.T){
				"append": func(t *rapid.T) {
					for _, size := range rapid.SliceOf(rapid.IntRange(8, 6000)).Draw(t, "sizes") {
						ctx, cancel := context.WithTimeout(context.Background(), time.Second)
						err := l.Append(ctx, wire.Prefix{}, testkit.Payload(next, size))
						if cancel(); err != nil {
							if mode == "drop" || len(held) == 0 && !slices.ContainsFunc(peers, func(p *peer) bool { return p.credit == 0 }) {
								t.Fatalf("Append waited for nobody: %v", err)
							}
							return
						}
						for _, p := range peers {
							p.want = append(p.want, next)
						}
						if len(peers) == 0 && mode == "hold" {
							held = append(held, next)
						} else if len(peers) == 0 {
							discarded++
						}
						next++
					}
				},
				"attach": func(t *rapid.T) {
					p := attach(l, rapid.IntRange(-1, 2).Draw(t, "credit"))
					p.want, held, peers = held, nil, append(peers, p)
				},
				"credit": func(t *rapid.T) {
					p, credit := peers[pick(t)], rapid.IntRange(-1, 2).Draw(t, "credit")
					p.with(func() { p.credit = credit })
				},
				"leave": func(t *rapid.T) {
					i := pick(t)
					p := peers[i]
					p.Abort()
					p.cursor.Stop(nil)
					if err := <-p.done; err != nil {
						t.Fatal(err)
					}
					if len(p.got) > 0 {
						furthest = max(furthest, slices.Max(p.got))
					}
					if peers = slices.Delete(peers, i, i+1); len(peers) == 0 {
						// What comes back is a tail of this peer's that nobody has seen.
						held = p.want[len(p.want)-int(l.Totals().Waiting):]
						if len(held) > 0 && (mode != "hold" || held[0] <= furthest) {
							t.Fatalf("holding %v, after %d was delivered", held, furthest)
						}
					}
				},
				"": func(t *rapid.T) {
					synctest.Wait()
					for _, p := range peers {
						check(p)
					}
					if n := l.Totals(); n.Accepted != n.Sent+n.Waiting+n.Dropped+n.Lost || n.Discarded != discarded {
						t.Fatalf("totals %+v, with %d discarded", n, discarded)
					}
				},
			})
		})
	})
}

// pump appends until a message has had to wait for longer than patience.
func pump(l *outbox.Log, patience time.Duration) (err error) {
	for n := 0; n < 100 && err == nil; n++ {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err = l.Append(ctx, wire.Prefix{}, testkit.Payload(n, 4000))
		cancel()
	}
	return err
}

func TestStallRules(t *testing.T) {
	const stall = 10 * time.Second
	run := func(name string, test func(*testing.T, *outbox.Log)) {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := outbox.New(outbox.Config{Limit: 8000, Stall: stall})
				test(t, l)
				l.Drain(t.Context())
				l.Finish(t.Context())
			})
		})
	}
	run("a frozen peer is cut off beside a healthy one, also by short waits", func(t *testing.T, l *outbox.Log) {
		frozen, start := attach(l, 0), time.Now()
		attach(l, -1)
		for pump(l, time.Second/2) != nil && time.Since(start) < 2*stall {
			continue
		}
		if took := time.Since(start); took < stall || took > stall*12/10 || !errors.Is(<-frozen.done, outbox.ErrStalled) || l.TakeLoss().Messages == 0 {
			t.Errorf("after %v: %+v", took, l.Totals())
		}
	})
	run("peers that are all frozen make the sender wait", func(t *testing.T, l *outbox.Log) {
		attach(l, 0)
		attach(l, 0)
		if err := pump(l, time.Hour); err == nil || l.Totals().CutOff != 0 {
			t.Errorf("%v: %+v", err, l.Totals())
		}
	})
	run("a peer that nobody waits for stays", func(t *testing.T, l *outbox.Log) {
		attach(l, 0)
		attach(l, -1)
		testkit.OK(t, l.Append(t.Context(), wire.Prefix{}, testkit.Payload(0, 8)))
		if time.Sleep(time.Hour); l.Totals().CutOff != 0 {
			t.Errorf("%+v", l.Totals())
		}
	})
	run("closing lasts as long as there is progress", func(t *testing.T, l *outbox.Log) {
		slow := attach(l, 0)
		_ = pump(l, time.Second)
		go func() {
			for slow.cursor.Counts().Waiting > 0 {
				time.Sleep(stall * 8 / 10)
				slow.with(func() { slow.credit = 1 })
			}
		}()
		start := time.Now()
		l.Drain(t.Context())
		if n := l.Totals(); time.Since(start) < stall || n.Sent != n.Accepted {
			t.Errorf("after %v: %+v", time.Since(start), n)
		}
		time.Sleep(stall)
	})
}
