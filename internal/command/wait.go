package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/transport"
)

// patience is how long a wait lasts before it is worth a word.
const patience = 500 * time.Millisecond

// Await calls wait, within timeout unless that is 0. If it takes a while,
// Await says on stderr what it is waiting for.
func Await(ctx context.Context, what string, timeout time.Duration, wait func(context.Context) error) error {
	defer time.AfterFunc(patience, func() { Notef("waiting for %s", what) }).Stop()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	err := wait(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("timed out after %v waiting for %s%s", timeout, what, notice.Why(err))
	}
	return err
}

// ErrIdle is the cause of a context that [WhileActive] has ended.
var ErrIdle = errors.New("idle")

// WhileActive returns a context that ends when activity has reported the same
// mark, and not been busy, for timeout. With a timeout of 0 it never does.
func WhileActive(ctx context.Context, timeout time.Duration, activity func() (mark int64, busy bool)) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if timeout > 0 {
		go func() {
			last, since := int64(0), time.Now()
			for await.Pause(ctx, max(timeout/20, time.Millisecond)) == nil {
				if mark, busy := activity(); busy || mark != last {
					last, since = mark, time.Now()
				} else if time.Since(since) >= timeout {
					cancel(ErrIdle)
				}
			}
		}()
	}
	return ctx, cancel
}

var errStalled = errors.New("stopped before everything was taken")

const storedGrace = 3 * time.Second

// Linger returns a context that outlasts a signal for as long as the socket's
// peers are at work.
func Linger(signalled context.Context, s *socket.Socket) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(signalled))
	stop := context.AfterFunc(signalled, func() {
		if cause := context.Cause(signalled); !errors.Is(cause, ErrInterrupted) {
			cancel(cause)
			return
		}
		if s.Stored() { // what is left is safe, so a long backlog need not hold up a restart
			_ = await.Pause(ctx, storedGrace)
			cancel(ErrInterrupted)
			return
		}
		active, _ := WhileActive(ctx, s.Config().StallTimeout, func() (int64, bool) { return s.Pulse(), false })
		<-active.Done()
		cancel(errStalled)
	})
	return ctx, func() { stop(); cancel(nil) }
}

// Background runs f, which may be stuck reading stdin, on its own goroutine.
func Background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// Gaps counts the gaps that a command has passed. The zero value is ready.
type Gaps struct{ count int }

// Warn reports one gap.
func (g *Gaps) Warn(gap error) {
	g.count++
	Warnf("%v", gap)
}

// Pass calls scan until it returns something else than a gap.
func (g *Gaps) Pass(scan func() error) error {
	err := scan()
	for ; errors.Is(err, transport.ErrGap); err = scan() {
		g.Warn(err)
	}
	return err
}

// Err is the failure with which a command that passed gaps must end.
func (g *Gaps) Err() error {
	if g.count == 0 {
		return nil
	}
	return fmt.Errorf("the stream had %s", english.Plural(g.count, "gap", ""))
}
