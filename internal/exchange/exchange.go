// Package exchange deals tasks, which are jobs or calls, over the lanes of a socket. An
// asker keeps each task until it hears how it has ended. An answerer runs tasks, and tells
// each asker how many it may have. docs/wire.md has their messages.
package exchange

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.nanomsg.org/mangos/v3"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/intern"
	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/transport"
)

// Config describes any of the four roles.
type Config struct {
	transport.Link
	URL      string // of the first endpoint, unless it is empty
	Listen   bool
	Workers  int
	Attempts int
	OnFailed func(Task, error)
	Retry    bool
}

// A Task is a job or a call, as its handler sees it.
type Task struct {
	Payload []byte
	Attempt int
	Peer    *transport.Peer
}

// overhead is what a task that waits is charged, besides its payload.
const overhead = 64

// A lane is what both sides keep of one peer.
type lane struct {
	*socket.Lane
	linked     bool
	clogged    bool  // its outbox is full
	listed     bool  // in its side's line
	last, puts int64 // count its tasks, and the messages that it is sent
	traffic    transport.Traffic
}

func (l *lane) common() *lane { return l }

type anyLane interface {
	comparable
	common() *lane
	lag() int
}

// A side is an asker or an answerer. It is called with the lock.
type side[L anyLane] interface {
	admit(lane) L
	// hear takes a message, whose memory it must not keep. An error ends the lane.
	hear(l L, body []byte) error
	// changed follows some calls of hear, or a change in the lane's link or room.
	changed(L)
	ended(l L, cause error)
	// stepsAside goes before changed on the reader's own goroutine. After true, that calls
	// meanwhile, without the lock, which reports whether it is to read again.
	stepsAside() bool
	meanwhile() bool
}

// A core is a socket and its lanes.
type core[L anyLane] struct {
	cfg     Config
	socket  *socket.Socket
	side    side[L]
	closer  await.Closer
	helpers sync.WaitGroup

	mu      sync.Mutex // guards all below, and the side
	lanes   map[*socket.Lane]L
	closing bool
	settled await.Signal // something has happened that closing may wait for
	copies  intern.Messages
	header  []byte
	traffic transport.Traffic
	reader
}

func (c *core[L]) start(ctx context.Context, cfg Config, protocol mangos.ProtocolInfo, side side[L]) (err error) {
	if cfg.Workers < 0 || cfg.Attempts < 0 {
		return errors.New("Config.Workers and Attempts can't be negative")
	}
	cfg.Attempts = cmp.Or(cfg.Attempts, 5)
	c.cfg, c.side, c.lanes = cfg, side, map[*socket.Lane]L{}
	if c.cfg.Link, err = cfg.WithDefaults(); err != nil {
		return err
	}
	if c.socket, err = socket.New(socket.Config{Link: cfg.Link, Protocol: protocol, OnLane: c.link}); err != nil {
		return err
	}
	c.mu.Lock()
	c.hand, c.standby = c.socket.Inbox().Open(), time.AfterFunc(0, c.standBy)
	c.mu.Unlock()
	switch {
	case cfg.URL == "":
		err = ctx.Err()
	case cfg.Listen:
		err = c.Listen(ctx, cfg.URL)
	default:
		err = c.Dial(ctx, cfg.URL)
	}
	if err != nil {
		c.release(ctx)
	}
	return err
}

func (c *core[L]) link(sl *socket.Lane, linked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, known := c.lanes[sl]
	if !known && !linked {
		return
	} else if !known {
		l = c.side.admit(lane{Lane: sl})
		c.lanes[sl] = l
	}
	l.common().linked = linked
	c.side.changed(l)
}

// put sends a message whose header is in c.header.
// Unless it is lone, more are about to follow.
func (c *core[L]) put(base *lane, payload []byte, lone bool) {
	if base.puts++; !base.Put(c.header, payload, lone) && !base.clogged {
		base.clogged = true
		go func() {
			base.AwaitRoom()
			c.mu.Lock()
			defer c.mu.Unlock()
			base.clogged = false
			if l, known := c.lanes[base.Lane]; known {
				c.side.changed(l)
			}
		}()
	}
}

// release closes the socket. Whatever that loses, the peers see as unfinished.
func (c *core[L]) release(ctx context.Context) {
	later, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(await.LastWord, cancel) })()
	_ = c.socket.Shutdown(later) // lanes report nothing there
	c.mu.Lock()
	for !c.drained {
		_ = c.settled.Wait(context.Background(), &c.mu) // the context never ends
	}
	c.mu.Unlock()
	c.helpers.Wait()
}

// WaitPeers waits until n peers are connected.
func (c *core[L]) WaitPeers(ctx context.Context, n int) error { return c.socket.WaitPeers(ctx, n) }

func (c *core[L]) Listen(ctx context.Context, url string) error {
	return c.open(ctx, url, socket.Listen)
}
func (c *core[L]) Dial(ctx context.Context, url string) error { return c.open(ctx, url, socket.Dial) }
func (c *core[L]) DialAll(ctx context.Context, url string) error {
	return c.open(ctx, url, socket.DialAll)
}

func (c *core[L]) open(ctx context.Context, url string, verb socket.Verb) error {
	if err := c.socket.Open(ctx, url, verb); !errors.Is(err, outbox.ErrPeerLeft) {
		return err
	}
	return socket.ErrClosed // it has begun to turn peers away
}

func (c *core[L]) Addr() string    { return c.socket.Addr() }
func (c *core[L]) Addrs() []string { return c.socket.Addrs() }

// Stats counts tasks, where the socket counts every message.
func (c *core[L]) Stats() transport.Stats {
	stats := c.socket.Stats()
	c.mu.Lock()
	defer c.mu.Unlock()
	stats.Traffic = c.traffic
	byPeer := map[*transport.Peer]transport.PeerStats{}
	for sl, l := range c.lanes {
		byPeer[sl.Peer] = transport.PeerStats{Traffic: l.common().traffic, Lag: int64(l.lag())}
	}
	for i := range stats.Peers {
		p := &stats.Peers[i]
		p.Traffic, p.Lag = byPeer[p.Peer].Traffic, byPeer[p.Peer].Lag
	}
	return stats
}

// warn logs without the lock, since a log's handler may use the socket.
func (c *core[L]) warn(l *lane, what notice.Notice, cause error) { go l.Warn(what, cause) }
