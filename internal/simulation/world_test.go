package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/transport"
)

// A world runs the processes of one schedule, and records what each one saw.
type world struct {
	schedule
	t     *testing.T
	dice  *dice
	net   *network
	start time.Time
	ctx   context.Context // it ends only if something hangs

	mu    sync.Mutex // guards the records
	lives []*life
	log   []string
}

// A life is one process, from its start to its end.
type life struct {
	*host
	id, slot int // the slot is -1 for a sender
	dice     *dice
	sock     *socket.Socket
	ctx      context.Context // ends when it is stopped or killed

	stream        string // as its peers see it, once one has
	sent          int
	waited        bool // for all subscribers, before it sent
	confirmed     bool // WaitTaken and Close have returned nil
	closeErr      error
	aborted, last bool // last: it outlived all senders
	seen          []sight
	met           []string // the streams that it has had links with
	stats         transport.Stats
}

// A sight is a message or a gap that a receiver was handed.
type sight struct {
	stream string
	seq    int
	gap    *transport.GapError
	done   bool // the handler has finished with it
}

func newWorld(t *testing.T, seed uint64) *world {
	d := newDice(seed)
	w := &world{schedule: newSchedule(d), t: t, dice: d, start: time.Now(), ctx: testkit.Within(t, time.Hour)}
	w.net = &network{
		listeners: map[string]*listener{}, nextFault: w.faults(d.fork()),
		latency: pick(d, 0, time.Millisecond, 20*time.Millisecond), capacity: pick(d, 20_000, 1<<20),
	}
	return w
}

func (w *world) note(l *life, format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log = append(w.log, fmt.Sprintf("%v process %d: %s", time.Since(w.start), l.id, fmt.Sprintf(format, args...)))
}

func (w *world) history() string { return strings.Join(w.log, "\n") }

func (w *world) run() {
	sending, finish := context.WithCancel(w.ctx)
	var receivers sync.WaitGroup
	for slot := range w.Subscribers {
		d := w.dice.fork()
		receivers.Go(func() {
			for sending.Err() == nil {
				w.runReceiver(sending, w.spawn(slot, d.fork()))
				if time.Sleep(pick(d, time.Millisecond, 300*time.Millisecond, 5*time.Second)); w.Trouble&^cuts == 0 {
					return // nothing may have made a second life necessary
				}
			}
		})
	}
	for range w.Streams {
		w.runSender(w.spawn(-1, w.dice.fork()))
		time.Sleep(pick(w.dice, 0, 300*time.Millisecond, 15*time.Second))
	}
	time.Sleep(2 * time.Minute) // for the slowest handler, and the longest freeze that ends
	finish()
	receivers.Wait()
	time.Sleep(time.Minute) // mangos's diallers look at their socket only after a pause
}

func topicOf(seq int) string { return "abc"[seq%3:][:1] }

func (w *world) wants(seq int) bool { return !w.Selective || topicOf(seq) == "a" }

func (w *world) spawn(slot int, d *dice) *life {
	l := &life{slot: slot, dice: d}
	var stop context.CancelFunc
	l.ctx, stop = context.WithCancel(w.ctx)
	l.host = &host{net: w.net, stop: func() { w.note(l, "is stopped"); stop() }, died: func() { w.note(l, "is killed"); stop() }}
	cfg := socket.Config{Protocol: socket.Sub, Format: filter.Format{Sep: '|'}, Network: l.host}
	cfg.ManualAck, cfg.UntilClose = w.ManualAck && slot >= 0, w.UntilClose && slot >= 0
	cfg.SendBuffer, cfg.ResumeBytes, cfg.Logger = w.SendBuffer, w.Resume, slog.New(slog.DiscardHandler)
	cfg.OnEvent = func(e transport.Event) {
		if e.Kind != transport.Failed {
			w.note(l, "%s %.4s: %v", e.Kind, e.Peer.Stream, e.Err)
			w.mu.Lock()
			defer w.mu.Unlock()
			l.met = append(l.met, e.Peer.Stream)
		}
	}
	if w.Named && slot >= 0 {
		cfg.Name = fmt.Sprint(slot)
	}
	if w.Mode == "pair" {
		cfg.Protocol = socket.Pair0
	} else if slot < 0 {
		cfg.Protocol, cfg.Backlog, cfg.Drop = socket.Pub, w.Mode == "backlog", strings.Contains(w.Mode, "drop")
		if strings.Contains(w.Mode, "retain") {
			cfg.Retain = 1 << 20
		}
	}
	if cfg.AtSource = w.AtSource && slot >= 0; w.Permit && slot < 0 {
		cfg.Permit = func(*transport.Peer) []string { return []string{"a"} }
	}
	var err error
	l.sock, err = socket.New(cfg)
	testkit.OK(w.t, err)
	l.stream = l.sock.Stream()
	if cfg.Protocol == socket.Sub {
		pattern := filter.Pattern{Text: map[bool]string{true: "a"}[w.Selective && !w.Permit], Prefix: true}
		testkit.OK(w.t, l.sock.Subscribe(w.ctx, []filter.Pattern{pattern}, true))
	}
	w.mu.Lock()
	l.id, w.lives = len(w.lives), append(w.lives, l)
	w.mu.Unlock()
	w.note(l, "starts in slot %d as %.4s", slot, l.stream)
	for other := range w.Subscribers {
		if slot == other || slot < 0 && (w.Reverse || other == 0) {
			port := map[bool]int{true: other}[w.Reverse] + 1
			verb := map[bool]socket.Verb{true: socket.Listen, false: socket.Dial}[w.Reverse == (slot >= 0)]
			testkit.OK(w.t, l.sock.Open(w.ctx, fmt.Sprint("tcp://10.0.0.1:", port), verb))
			if w.Twice && verb == socket.Dial { // the same listener, by another URL
				testkit.OK(w.t, l.sock.Open(w.ctx, fmt.Sprint("tcp4://10.0.0.1:", port), verb))
			}
		}
	}
	return l
}

func (w *world) runSender(l *life) {
	wait, cancel := context.WithTimeout(l.ctx, 30*time.Second)
	defer cancel()
	l.waited = !l.dice.oneIn(4) && l.sock.WaitPeers(wait, w.Subscribers) == nil
	var receiving sync.WaitGroup
	if w.Mode == "pair" {
		receiving.Go(func() { w.receive(l.ctx, l) })
	}
	w.send(l)
	if l.dice.oneIn(2) {
		err := l.sock.WaitTaken(l.ctx)
		w.note(l, "WaitTaken: %v", err)
		l.confirmed = err == nil
	}
	l.aborted = w.Trouble&kills != 0 && l.dice.oneIn(8)
	w.end(l)
	receiving.Wait()
}

func (w *world) send(l *life) {
	d := l.dice.fork()
	for pause := pick(d, 0, 0, 10*time.Millisecond, time.Second); l.sent < w.Messages; l.sent++ {
		if d.oneIn(10) {
			_ = await.Pause(l.ctx, pause)
		}
		if l.sock.Send(l.ctx, topicOf(l.sent+1), testkit.Payload(l.id<<20|(l.sent+1), 8+d.below(w.Largest))) != nil {
			break
		}
	}
	w.note(l, "has sent %d", l.sent)
}

func (w *world) end(l *life) {
	ctx, abort := context.WithCancel(w.ctx)
	defer abort()
	if l.aborted || !l.alive() {
		abort()
	}
	w.note(l, "closes, aborting %v", l.aborted)
	l.closeErr, l.stats = l.sock.Shutdown(ctx), l.sock.Stats()
	l.aborted = l.aborted || !l.alive()
	l.confirmed = l.confirmed && l.closeErr == nil
	w.note(l, "has closed: %v; %+v", l.closeErr, l.stats.Traffic)
}

func (w *world) runReceiver(sending context.Context, l *life) {
	ctx, cancel := context.WithCancel(sending)
	defer cancel()
	if l.dice.oneIn(2) {
		defer context.AfterFunc(l.ctx, l.sock.Drain)()
	} else {
		defer context.AfterFunc(l.ctx, cancel)()
	}
	var back sync.WaitGroup
	if w.Mode == "pair" {
		back.Go(func() { w.send(l) })
	}
	w.receive(ctx, l)
	l.last = l.ctx.Err() == nil
	if w.end(l); l.last {
		l.stop()
	}
	back.Wait()
}

func (w *world) receive(ctx context.Context, l *life) {
	d := l.dice.fork()
	work := pick(d, 0, 0, time.Millisecond, 100*time.Millisecond)
	nap := -1
	if w.Trouble&freezes != 0 && d.oneIn(3) {
		nap = d.below(w.Messages + 1)
	}
	fatal := -1
	if w.Trouble&kills != 0 && d.oneIn(4) {
		fatal = d.below(w.Messages + 1)
	}
	var acking sync.WaitGroup
	defer acking.Wait()
	l.sock.Loop(func(h *socket.Hand) {
		for {
			_, payload, from, seq, err := h.Recv(ctx)
			gap, isGap := errors.AsType[*transport.GapError](err)
			if err != nil && !isGap || !l.alive() {
				return
			} else if isGap {
				w.note(l, "gap in %.4s: %v", gap.Peer.Stream, gap)
				w.record(l, sight{stream: gap.Peer.Stream, gap: gap})
				continue
			}
			at := w.record(l, sight{stream: from.Peer.Stream, seq: int(seq)})
			if n, err := testkit.Number(payload); err != nil || n != w.lifeOf(from.Peer.Stream).id<<20|int(seq) {
				w.t.Errorf("process %d got %#x as message %d: %v", l.id, n, seq, err)
				return
			}
			if time.Sleep(work); at == nap {
				time.Sleep(25 * time.Second)
			}
			if at == fatal {
				time.Sleep(time.Second)
				w.net.mu.Lock()
				l.kill(false)
				w.net.mu.Unlock()
			}
			if !w.ManualAck {
				w.finish(l, at)
				continue
			}
			delay := pick(d, 0, time.Millisecond, time.Second)
			acking.Go(func() {
				time.Sleep(delay)
				w.finish(l, at)
				l.sock.Ack(from.Peer, seq, seq)
			})
		}
	})
}

func (w *world) record(l *life, s sight) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	l.seen = append(l.seen, s)
	return len(l.seen) - 1
}

func (w *world) finish(l *life, at int) {
	alive := l.alive()
	w.mu.Lock()
	defer w.mu.Unlock()
	l.seen[at].done = alive
}

func (w *world) lifeOf(stream string) *life {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.lives {
		if l.stream == stream {
			return l
		}
	}
	return &life{id: -1}
}
