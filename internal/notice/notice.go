// Package notice has what a socket tells people, in a form that the commands
// can reword without reading the text.
package notice

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
)

// A Notice is one kind of log line.
type Notice struct {
	Text string
	// ForGo takes the place of Text in a program's log, where it can name settings.
	ForGo string
}

// The warnings.
var (
	AttemptFailed = Notice{Text: "connection attempt failed"}
	DroppedPeer   = Notice{Text: "dropped a peer"}
	LinkBroke     = Notice{Text: "link broke, so messages may be missing"}
	Gap           = Notice{Text: "messages may be missing"}
	CutOff        = Notice{Text: "gave up messages for a peer"}
	Silent        = Notice{Text: "gave up a link"}
	GaveUp        = Notice{Text: "gave up a peer that had unfinished work"}
	Panicked      = Notice{Text: "a handler has panicked"}
	Unanswered    = Notice{Text: "a call has failed, and its plain peer can't be told"}
	JobFailed     = Notice{Text: "a job has failed for the last time"}
	OtherBounds   = Notice{Text: "the stream exists with other bounds, which stay as they are"}
	OneByOne      = Notice{Text: "the stream doesn't allow batches, so publishing is slow in order to keep the order; set allow_batched on it"}
	Skipping      = Notice{Text: "a subscriber lags, and skips messages"}
	StoreFailed   = Notice{Text: "no more messages can be stored"}
	StoreFull     = Notice{Text: "the store is full of messages that nobody has taken, so publishing waits"}
	Exposed       = Notice{
		"the store has a backlog from an earlier run, which this one doesn't hold, so it may go at a bound",
		"the store has a backlog from an earlier publisher, which may go at a bound unless Config.Backlog is set",
	}
	StoreDamaged = Notice{Text: "part of the store is damaged, so a subscriber gets a gap"}
	Discarding   = Notice{
		"no subscriber is connected, so messages are discarded",
		"no subscriber is connected, so messages are discarded; call WaitSubscribers first, or set Config.Backlog",
	}
	Evicting = Notice{
		"retained values exceed their bound, so the least recently published are forgotten",
		"retained values exceed Config.RetainBytes, so the least recently published are forgotten",
	}
)

type key struct{}

// Log logs n, with a context from which a handler can get it back.
func (n Notice) Log(log *slog.Logger, level slog.Level, attrs ...slog.Attr) {
	log.LogAttrs(context.WithValue(context.Background(), key{}, n), level, "mangrove: "+cmp.Or(n.ForGo, n.Text), attrs...)
}

// Of returns the notice that a log handler has been called for.
func Of(ctx context.Context) Notice {
	n, _ := ctx.Value(key{}).(Notice)
	return n
}

// A WaitError is a context's error, with why the call may have had to wait.
type WaitError struct{ Ended, Attempt error }

func (e *WaitError) Error() string { return e.Ended.Error() + Why(e) }

// Unwrap returns both errors.
func (e *WaitError) Unwrap() []error { return []error{e.Ended, e.Attempt} }

// Why returns what a WaitError in err adds to a sentence, or nothing.
func Why(err error) string {
	if e, ok := errors.AsType[*WaitError](err); ok {
		return "; the last connection attempt failed: " + e.Attempt.Error()
	}
	return ""
}
