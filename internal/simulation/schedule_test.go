package simulation

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mangrove-sp/mangrove/internal/testkit"
)

var seeds = flag.Int("seeds", testkit.Lighter(400), "how many schedules to run")

// A seed fixes the settings and the faults. The order in which goroutines run at
// one instant is still the runtime's, so a failure may need -count to show again.
func TestSchedules(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, uint64(seed))
				w.run()
				if w.check(); t.Failed() {
					t.Logf("%+v\n%s", w.schedule, w.history())
				}
			})
		})
	}
}

// Trouble is a set of the things that may go wrong in a schedule.
type trouble int

const (
	cuts     trouble = 1 << iota // resets, clean closes and short delays, which must cost nothing
	freezes                      // of connections and of handlers, for long enough to be given up
	restarts                     // in good order
	kills
)

type schedule struct {
	Mode                 string
	Trouble              trouble
	Reverse, Named       bool
	ManualAck, Selective bool
	UntilClose           bool
	AtSource, Permit     bool // who applies a selection, besides the subscriber
	Twice                bool // each dialler has a second way to its peer
	Subscribers, Streams int
	Messages, Largest    int
	SendBuffer, Resume   int
}

// dice are safe for concurrent use.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(n)
}

func (d *dice) oneIn(n int) bool { return d.below(n) == 0 }

// fork returns dice of their own for another goroutine.
func (d *dice) fork() *dice { return newDice(uint64(d.below(1 << 30))) }

func newDice(seed uint64) *dice { return &dice{random: rand.New(rand.NewPCG(seed, 1))} }

func pick[T any](d *dice, options ...T) T { return options[d.below(len(options))] }

func newSchedule(d *dice) schedule {
	s := schedule{
		Mode:    pick(d, "default", "default", "backlog", "backlog", "drop", "retain", "drop+retain", "pair", "pair"),
		Trouble: pick(d, 0, cuts, cuts, restarts, cuts|freezes, cuts|restarts, restarts|kills, cuts|freezes|restarts|kills, cuts|freezes|restarts|kills),
		Reverse: d.oneIn(2), Named: d.oneIn(3), ManualAck: d.oneIn(4), Selective: d.oneIn(3),
		Subscribers: pick(d, 1, 1, 2, 3), Streams: 1, Messages: pick(d, 0, 3, 40, 40, 200), Largest: pick(d, 16, 16, 3000, 3000, 60_000, 60_000),
		SendBuffer: pick(d, 0, 5000, 100_000), Resume: pick(d, 0, 5000, 300_000),
	}
	if s.Trouble&(restarts|kills) != 0 {
		s.Streams = 1 + d.below(3)
	}
	if s.Mode == "pair" {
		s.Subscribers, s.ManualAck, s.Selective = 1, false, false
	}
	s.UntilClose = s.Mode != "pair" && s.Streams == 1 && d.oneIn(2)
	s.AtSource, s.Permit, s.Twice = s.Mode != "pair" && (s.Selective || d.oneIn(4)) && !d.oneIn(3), s.Selective && d.oneIn(3), s.Mode != "pair" && d.oneIn(5)
	if (s.AtSource || s.Permit) && s.Largest == 16 && s.Streams == 1 && d.oneIn(3) {
		s.Messages = 700 // enough to be routed in rounds
	}
	return s
}

// faults returns a network's source of faults, which runs dry in the end.
func (s schedule) faults(d *dice) func() *fault {
	var strikes []func(*conn)
	allow := func(kind trouble, more ...func(*conn)) {
		if s.Trouble&kind != 0 {
			strikes = append(strikes, more...)
		}
	}
	both := func(err error) func(*conn) { return func(c *conn) { c.fail(err); c.peer.fail(err) } }
	freeze := func(times ...time.Duration) func(*conn) {
		return func(c *conn) {
			c.thawAt = time.Now().Add(pick(d, times...))
			c.peer.thawAt = c.thawAt
		}
	}
	allow(cuts, both(syscall.ECONNRESET), both(io.EOF), freeze(30*time.Millisecond))
	allow(freezes, freeze(3*time.Second, 12*time.Second, time.Minute), freeze(24*time.Hour), func(c *conn) { c.fail(syscall.ECONNRESET) })
	allow(restarts, func(c *conn) { pick(d, c, c.peer).host.stop() })
	allow(kills, func(c *conn) { pick(d, c, c.peer).host.kill(d.oneIn(3)) })
	left := 1 + d.below(6)
	if s.Trouble&freezes == 0 {
		left = min(left, 4) // the pauses between attempts stay well within the grace
	}
	return func() *fault {
		if len(strikes) == 0 || left == 0 || d.oneIn(3) {
			return nil
		}
		left--
		// The first bytes have the handshake, and a receiver sends few more.
		return &fault{after: d.below(pick(d, 120, 400, 1500, 1+s.Messages*s.Largest/2, 1+s.Messages*s.Largest/2)), strike: pick(d, strikes...)}
	}
}
