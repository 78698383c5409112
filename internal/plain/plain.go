// Package plain drives a link that speaks bare SP. The peer never says what
// became of a message, so all that is known of delivery is a guess from the
// kernel's state, and all such guesses are in this package.
package plain

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A Line is a stream with what can be guessed about it.
type Line interface {
	wire.Stream
	outbox.Guesser
	// Finish marks the clean end of the stream and waits until it has arrived.
	Finish()
	// Fate closes the line after reading has ended with err, and returns why the
	// link broke, or nil if it ended cleanly.
	Fate(err error) error
	// AwaitByte is Read for a peer that must not send: nil means that it did.
	AwaitByte() error
}

// ErrTalked is why a publisher drops a subscriber that sends to it.
var ErrTalked = errors.New("a subscriber sent data, which SP forbids")

var errAborted = errors.New("the sender broke the link")

// Direct is the line of a stream with no kernel beneath it: what is written has arrived.
type Direct struct{ wire.Stream }

// Progress implements outbox.Guesser.
func (d Direct) Progress() (mark int64, undelivered int) { return d.Written(), 0 }

// Coarse implements outbox.Guesser.
func (Direct) Coarse() bool { return false }

// Abort implements outbox.Guesser.
func (d Direct) Abort() { d.Close(errAborted) }

// Finish implements Line.
func (Direct) Finish() {}

// Fate implements Line.
func (d Direct) Fate(err error) error {
	if d.Close(nil); errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// AwaitByte implements Line.
func (d Direct) AwaitByte() error {
	_, err := d.Read()
	return err
}

// A Link joins a line to a place in an outbox, to a source of an inbox, or to both.
type Link[P any] struct {
	Line
	Place  *outbox.Place
	Source *inbox.Source[P]
	bell   await.Bell
	heard  atomic.Int64 // Unix nanoseconds
}

// Read implements wire.Source.
func (l *Link[P]) Read() (wire.Run, error) {
	run, err := l.Line.Read()
	if err == nil {
		l.heard.Store(time.Now().UnixNano())
	}
	return run, err
}

// LastHeard is when a message last came, or the zero time.
func (l *Link[P]) LastHeard() (t time.Time) {
	if heard := l.heard.Load(); heard != 0 {
		t = time.Unix(0, heard)
	}
	return t
}

// Join makes the link send what out is given from now on, and permit passes.
func (l *Link[P]) Join(out *outbox.Outbox, permit *filter.Sieve) {
	l.bell = await.NewBell()
	l.Place = out.Join(l.Line, l.bell, permit)
}

// Run serves the link, and returns why it broke, or nil after a clean end.
func (l *Link[P]) Run() (cause error) {
	ended, cut := make(chan error, 1), make(chan error, 1)
	if l.Place != nil {
		go func() { cut <- l.Place.Leave(l.Send(ended)) }()
	}
	if l.Source != nil {
		cause = l.Fate(l.Source.Pump())
	} else {
		cause = l.Fate(cmp.Or(l.AwaitByte(), ErrTalked))
	}
	if ended <- cause; l.Place != nil {
		cause = cmp.Or(<-cut, cause)
	}
	return cause
}

// Send writes the place's messages until the stream or the link has ended.
// After a failed write the line stays open: it may have frames left to read.
func (l *Link[P]) Send(ended <-chan error) error {
	for {
		switch it := l.Place.Next(); it.Step {
		case outbox.Write:
			err := l.Write(it.Run)
			miss, ok := errors.AsType[*wire.Miss](err)
			if err != nil && !ok {
				return err
			}
			l.Place.Wrote(miss)
		case outbox.Finish:
			l.Finish()
			l.Close(nil)
			return nil
		case outbox.Break:
			l.deliverAndAbort(ended)
			return nil
		case outbox.Quit:
			return nil
		case outbox.Wait:
			select {
			case <-l.bell:
			case cause := <-ended:
				return cause
			}
		}
	}
}

// deliverAndAbort waits first, since an abort destroys what is still in the kernel's queue.
func (l *Link[P]) deliverAndAbort(ended <-chan error) {
	_ = await.Poll(context.Background(), func() bool { // the context never ends
		_, undelivered := l.Progress()
		return undelivered == 0 || len(ended) > 0
	})
	l.Abort()
}

// Precede lets a link's messages go before those of later links if its peer
// has hung up, since one of them may be that peer, come back. Asking costs a
// system call, so in a crowd only a link that is behind is asked.
func Precede[P any](source *inbox.Source[P], stream wire.Source, crowd bool) {
	if (!crowd || source.Behind()) && stream.HungUp() {
		source.Precede()
	}
}
