package endpoint

import (
	"context"
	"io"

	"go.nanomsg.org/mangos/v3"
)

// A door passes pipes or connections to a loop that accepts them.
type door[T io.Closer] struct {
	ctx    context.Context
	cancel context.CancelFunc
	next   chan T
}

func newDoor[T io.Closer](ctx context.Context) *door[T] {
	d := &door[T]{next: make(chan T)}
	d.ctx, d.cancel = context.WithCancel(ctx)
	return d
}

func (d *door[T]) offer(c T) {
	select {
	case d.next <- c:
	case <-d.ctx.Done():
		_ = c.Close()
	}
}

// Accept fails only when the door is closed, because mangos sleeps after any
// other error.
func (d *door[T]) Accept() (c T, err error) {
	select {
	case c = <-d.next:
		return c, nil
	case <-d.ctx.Done():
		return c, mangos.ErrClosed
	}
}
