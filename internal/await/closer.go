package await

import (
	"context"
	"sync"
)

// A Closer closes something once, however many ask. It is safe for concurrent use, and
// its zero value is ready.
type Closer struct {
	made, closed sync.Once
	patience     context.Context
	hurry        context.CancelCauseFunc
	err          error
}

// Do returns the result of the one call of closing, whose context ends with that of any call of Do.
func (c *Closer) Do(ctx context.Context, closing func(context.Context) error) error {
	c.made.Do(func() { c.patience, c.hurry = context.WithCancelCause(context.Background()) })
	hurry := func() { c.hurry(context.Cause(ctx)) }
	if ctx.Err() != nil {
		hurry()
	}
	defer context.AfterFunc(ctx, hurry)()
	c.closed.Do(func() { c.err = closing(c.patience) })
	return c.err
}
