package stream

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Budget bounds the read buffers of all of a listener's links, beyond the
// small one that each always has. It is safe for concurrent use. A nil budget
// grants everything.
type Budget struct {
	limit int
	stall time.Duration

	mu        sync.Mutex
	used      int
	claimants map[*Conn]struct{}
	// One link at a time may overdraw. Otherwise a set of half-read frames
	// could fill the budget and wait for each other for ever.
	overdrawn *Conn
	freed     await.Signal
	swept     time.Time
}

// A claim is one link's part of a budget.
type claim struct {
	size int // guarded by the budget's lock
	// starved is when the link began to wait for the rest of a frame, in Unix
	// nanoseconds, or 0.
	starved atomic.Int64
}

func (c *claim) settle() { c.starved.Store(0) }

// NewBudget returns a budget that drops links which sit on memory for stall.
func NewBudget(stall time.Duration) *Budget {
	return &Budget{limit: 32 << 20, stall: stall, claimants: map[*Conn]struct{}{}}
}

// reserve grants a buffer of want bytes if that is easily spared, and
// otherwise of need bytes, for which it may wait.
func (b *Budget) reserve(c *Conn, need, want int) (size int) {
	free := wire.BufferSize(minRead)
	if b == nil {
		return want
	}
	c.claim.settle()
	b.mu.Lock()
	defer b.mu.Unlock()
	if size = want; b.used-c.claim.size+want > b.limit/2 {
		size = need
	}
	// A peer that has hung up has little left to read, and its end frees the rest.
	for size > max(free, c.claim.size) && b.used-c.claim.size+size > b.limit && b.overdrawn != c && !c.HungUp() {
		if b.overdrawn == nil {
			b.overdrawn = c
		} else {
			b.wait(c)
		}
	}
	if size == free || c.ctx.Err() != nil { // an ended link may never read again to give it back
		b.set(c, 0)
		return size
	}
	b.set(c, size)
	if c.fill > c.start {
		c.claim.starved.Store(time.Now().UnixNano())
	}
	return size
}

// wait waits a while for memory, and then ends the links that sit on theirs.
func (b *Budget) wait(c *Conn) {
	ctx, cancel := context.WithTimeout(c.ctx, b.stall/10)
	defer cancel()
	if _ = b.freed.Wait(ctx, &b.mu); time.Since(b.swept) < b.stall/10 { // the caller looks again either way
		return
	}
	b.swept = time.Now()
	for other := range b.claimants {
		if since := other.claim.starved.Load(); since != 0 && time.Since(time.Unix(0, since)) > b.stall {
			other.cancel(fmt.Errorf("the peer left a message unfinished for %v while others needed the memory", b.stall))
			_ = other.Kernel.Close()
		}
	}
}

func (b *Budget) set(c *Conn, size int) {
	if size < c.claim.size || size == 0 && b.overdrawn == c {
		if b.overdrawn == c {
			b.overdrawn = nil
		}
		b.freed.Broadcast()
	}
	b.used += size - c.claim.size
	if c.claim.size = size; size == 0 {
		delete(b.claimants, c)
	} else {
		b.claimants[c] = struct{}{}
	}
}

func (b *Budget) release(c *Conn) {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.set(c, 0)
	}
}
