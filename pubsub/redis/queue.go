package redis

import (
	"context"
	"sync"

	"github.com/mangrove-sp/mangrove/internal/await"
)

const (
	queueBytes = 1 << 20
	itemCost   = 64
)

// A queue passes items from one goroutine to another, as many at a time as
// have gathered, and is bounded in bytes.
type queue struct {
	mu      sync.Mutex
	items   []item
	spare   []item
	bytes   int
	lost    error // follows the items
	changed await.Signal
}

// put adds a message, or with a cause marks a gap.
func (q *queue) put(ctx context.Context, it item, lost error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.bytes >= queueBytes || q.lost != nil {
		if q.changed.Wait(ctx, &q.mu) != nil {
			return
		}
	}
	if q.lost = lost; lost == nil {
		q.items = append(q.items, it)
		q.bytes += itemCost + len(it.topic) + len(it.payload)
	}
	q.changed.Broadcast()
}

// take returns items that are valid until its next call, and any gap after them.
func (q *queue) take(ctx context.Context) (items []item, lost error) {
	clear(q.spare)
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 && q.lost == nil {
		if err := q.changed.Wait(ctx, &q.mu); err != nil {
			return nil, err
		}
	}
	q.items, q.spare = q.spare[:0], q.items
	lost, q.lost, q.bytes = q.lost, nil, 0
	q.changed.Broadcast()
	return q.spare, lost
}
