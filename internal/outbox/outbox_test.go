package outbox_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/plain"
	"github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A peer is a stream that takes runs only while it is open.
type peer struct {
	plain.Direct
	link plain.Link[struct{}]
	done chan error

	mu       sync.Mutex
	changed  sync.Cond
	credit   int // writes that may pass; negative for any number
	closed   bool
	begun    []int // offered, and not yet written
	got      []int
	want     []int // the model
	bypassed int
}

func attach(o *outbox.Outbox, credit int) *peer {
	p := &peer{credit: credit, done: make(chan error, 1)}
	p.changed.L, p.link.Line = &p.mu, p
	p.link.Join(o, nil)
	go func() { p.done <- p.link.Run() }()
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
	p.got, p.begun = slices.Concat(p.got, p.begun, numbers(run)), nil
	return nil
}

func numbers(run wire.Run) (all []int) {
	for body := range run.Bodies() {
		n, err := testkit.Number(body)
		if err != nil {
			n = -1
		}
		all = append(all, n)
	}
	return all
}

func (p *peer) Offer(run wire.Run, tail []byte) (outcome wire.Outcome) {
	run.Data = slices.Concat(run.Data, tail)
	p.with(func() {
		if tail != nil {
			p.bypassed++
		}
		if p.credit == 0 || p.closed {
			p.begun, outcome = numbers(run), wire.Begun
		} else {
			p.got, p.credit, outcome = append(p.got, numbers(run)...), p.credit-1, wire.Sent
		}
	})
	return outcome
}

func (p *peer) Progress() (mark int64, _ int) {
	p.with(func() { mark = int64(len(p.got)) })
	return mark, 0
}

func (p *peer) AwaitByte() error {
	p.with(func() {
		for !p.closed {
			p.changed.Wait()
		}
	})
	return io.EOF
}

func (p *peer) Abort()         { p.Close(nil) }
func (p *peer) Close(error)    { p.with(func() { p.closed = true }) }
func (*peer) Fate(error) error { return nil }

func TestOutboxAgainstPlainSlices(t *testing.T) {
	testkit.Seeded()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			mode := rapid.SampledFrom([]string{"default", "backlog", "drop"}).Draw(t, "mode")
			limit := rapid.IntRange(1, 20_000).Draw(t, "limit")
			l := outbox.New(outbox.Config{Limit: limit, Backlog: mode == "backlog", Drop: mode == "drop"})
			var peers []*peer
			var backlog []int
			next, discarded, furthest := 0, int64(0), -1
			defer func() {
				for _, p := range peers {
					p.Abort()
				}
			}()
			pick := func(t *rapid.T) int {
				if len(peers) == 0 {
					t.Skip()
				}
				return rapid.IntRange(0, len(peers)-1).Draw(t, "peer")
			}
			check := func(p *peer) {
				n := p.link.Place.Counts()
				inOrder := slices.IsSorted(p.got) && len(slices.Compact(slices.Clone(p.got))) == len(p.got) && !slices.Contains(p.got, -1)
				if !inOrder || n.Sent != int64(len(p.got)) || n.Accepted() != int64(len(p.want)) || n.Lost != 0 ||
					mode != "drop" && !slices.Equal(p.got, p.want[:len(p.got)]) || p.credit < 0 && n.Waiting > 0 ||
					n.WaitingBytes > int64(limit+4*35_000) {
					t.Fatalf("got %v\nwant %v\ncounts %+v", p.got, p.want, n)
				}
			}
			t.Repeat(map[string]func(*rapid.T){
				"append": func(t *rapid.T) {
					for _, size := range rapid.SliceOf(rapid.OneOf(rapid.IntRange(8, 6000), rapid.IntRange(8, 6000), rapid.Just(33_000))).Draw(t, "sizes") {
						ctx, cancel := context.WithTimeout(context.Background(), time.Second)
						err := l.Append(ctx, wire.Prefix{}, testkit.Payload(next, size))
						if cancel(); err != nil {
							if mode == "drop" || len(backlog) == 0 && !slices.ContainsFunc(peers, func(p *peer) bool { return p.credit == 0 }) {
								t.Fatalf("Append waited for nobody: %v", err)
							}
							return
						}
						for _, p := range peers {
							p.want = append(p.want, next)
						}
						if len(peers) == 0 && mode == "backlog" {
							backlog = append(backlog, next)
						} else if len(peers) == 0 {
							discarded++
						}
						next++
					}
				},
				"attach": func(t *rapid.T) {
					p := attach(l, rapid.IntRange(-1, 2).Draw(t, "credit"))
					if mode == "backlog" && len(peers) > 0 { // it starts at what no peer has been given
						backlog = slices.Clone(peers[0].want[len(peers[0].want)-int(p.link.Place.Counts().Accepted()):])
					}
					p.want, backlog, peers = backlog, nil, append(peers, p)
				},
				"credit": func(t *rapid.T) {
					p, credit := peers[pick(t)], rapid.IntRange(-1, 2).Draw(t, "credit")
					p.with(func() { p.credit = credit })
				},
				"leave": func(t *rapid.T) {
					i := pick(t)
					p := peers[i]
					p.Abort()
					if err := <-p.done; err != nil {
						t.Fatal(err)
					}
					if len(p.got) > 0 {
						furthest = max(furthest, slices.Max(p.got))
					}
					if peers = slices.Delete(peers, i, i+1); len(peers) == 0 {
						// What comes back is a tail of this peer's that nobody has seen.
						backlog = p.want[len(p.want)-int(l.Totals().Waiting):]
						if len(backlog) > 0 && (mode != "backlog" || backlog[0] <= furthest) {
							t.Fatalf("keeping %v, after %d was delivered", backlog, furthest)
						}
					}
				},
				"": func(t *rapid.T) {
					synctest.Wait()
					for _, p := range peers {
						check(p)
					}
					if n := l.Totals(); n.Discarded != discarded {
						t.Fatalf("totals %+v, with %d discarded", n, discarded)
					}
				},
			})
		})
	})
}

// pump appends until a message has had to wait for longer than patience.
func pump(l *outbox.Outbox, patience time.Duration) (err error) {
	for n := 0; n < 100 && err == nil; n++ {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err = l.Append(ctx, wire.Prefix{}, testkit.Payload(n, 4000))
		cancel()
	}
	return err
}

func TestStallRules(t *testing.T) {
	const stall = 10 * time.Second
	run := func(name string, test func(*testing.T, *outbox.Outbox)) {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := outbox.New(outbox.Config{Limit: 8000, Stall: stall})
				test(t, l)
				l.Drain(t.Context())
				l.Finish(t.Context())
			})
		})
	}
	run("a frozen peer is cut off beside a healthy one, also by short waits", func(t *testing.T, l *outbox.Outbox) {
		frozen, start := attach(l, 0), time.Now()
		attach(l, -1)
		for pump(l, time.Second/2) != nil && time.Since(start) < 2*stall {
			continue
		}
		if took := time.Since(start); took < stall || took > stall*12/10 || !errors.Is(<-frozen.done, outbox.ErrCutOff) || l.TakeLoss(false).Messages == 0 {
			t.Errorf("after %v: %+v", took, l.Totals())
		}
	})
	run("peers that are all frozen make the sender wait", func(t *testing.T, l *outbox.Outbox) {
		attach(l, 0)
		attach(l, 0)
		if err := pump(l, time.Hour); err == nil || l.Totals().CutOff != 0 {
			t.Errorf("%v: %+v", err, l.Totals())
		}
	})
	// A plain peer that took a long time over its last step may take as long over this one.
	for later, cutOffs := range map[time.Duration]int64{15 * time.Second: 0, time.Minute: 1} {
		run("a peer that follows a slow one after "+later.String(), func(t *testing.T, l *outbox.Outbox) {
			for _, stuck := range []time.Duration{15 * time.Second, 15*time.Second + later} {
				p := attach(l, 0)
				defer time.AfterFunc(stuck, func() { p.with(func() { p.credit = -1 }) }).Stop()
			}
			if err := pump(l, time.Hour); err != nil || l.Totals().CutOff != cutOffs {
				t.Errorf("%v: %d are cut off, want %d", err, l.Totals().CutOff, cutOffs)
			}
		})
	}
	run("a peer that nobody waits for stays", func(t *testing.T, l *outbox.Outbox) {
		attach(l, 0)
		attach(l, -1)
		testkit.OK(t, l.Append(t.Context(), wire.Prefix{}, testkit.Payload(0, 8)))
		if time.Sleep(time.Hour); l.Totals().CutOff != 0 {
			t.Errorf("%+v", l.Totals())
		}
	})
	run("closing lasts as long as there is progress", func(t *testing.T, l *outbox.Outbox) {
		slow := attach(l, 0)
		_ = pump(l, time.Second)
		go func() {
			for slow.link.Place.Counts().Waiting > 0 {
				time.Sleep(stall * 8 / 10)
				slow.with(func() { slow.credit = 1 })
			}
		}()
		start := time.Now()
		l.Drain(t.Context())
		if n := l.Totals(); time.Since(start) < stall || n.Sent != n.Accepted() {
			t.Errorf("after %v: %+v", time.Since(start), n)
		}
		time.Sleep(stall)
	})
}

func put(t *testing.T, o *outbox.Outbox, topic string, n, size int) {
	t.Helper()
	testkit.OK(t, o.Append(t.Context(), wire.Prefix{Text: topic}, testkit.Payload(n, size)[len(topic):]))
}

func (p *peer) has(t *testing.T, want ...int) {
	t.Helper()
	synctest.Wait()
	p.with(func() {
		if !slices.Equal(p.got, want) {
			t.Errorf("got %v, want %v", p.got, want)
		}
	})
}

func TestALargeMessageBypassesTheLogOnlyForALonePeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := outbox.New(outbox.Config{Limit: 1 << 20})
		defer o.Finish(t.Context())
		a := attach(o, 1)
		for n := range 3 { // sent, begun, and behind the one that is begun
			synctest.Wait()
			put(t, o, "", n, 40_000)
		}
		if a.has(t, 0); a.bypassed != 2 || o.Totals().Waiting != 2 {
			t.Errorf("%d bypassed: %+v", a.bypassed, o.Totals())
		}
		a.with(func() { a.credit = -1 })
		b := attach(o, -1)
		synctest.Wait()
		put(t, o, "", 3, 40_000)
		a.has(t, 0, 1, 2, 3)
		b.has(t, 3)
	})
}

func TestRetainedValuesGoBeforeTheLiveStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := outbox.New(outbox.Config{Limit: 1 << 20, Retain: 1 << 20})
		defer o.Finish(t.Context())
		for n, topic := range []string{"\x00", "", "\x00\x00", "\x00"} { // a payload starts with zeros
			put(t, o, topic, n, 20_000)
		}
		p := attach(o, 0)
		put(t, o, "", 4, 20_000)
		p.with(func() { p.credit = -1 })
		p.has(t, 1, 2, 3, 4)
	})
}

func TestBreakDeliversFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := outbox.New(outbox.Config{Limit: 1 << 20, Backlog: true})
		put(t, o, "", 0, 8)
		broken := testkit.Go(t, func() error { _, err := o.Break(t.Context()); return err })
		time.Sleep(time.Minute) // with no peer
		p := attach(o, 0)
		time.Sleep(time.Minute) // with one that takes nothing
		p.with(func() { p.credit = -1 })
		broken()
		testkit.OK(t, <-p.done)
		p.has(t, 0)
	})
}
