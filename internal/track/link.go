package track

import (
	"cmp"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// The ways in which a link ends, besides its stream's errors and ErrProtocol.
var (
	ErrBye    = errors.New("the peer said goodbye")
	ErrLeft   = errors.New("this end's goodbye was not answered")
	ErrSilent = errors.New("the peer has been silent")
	errClosed = errors.New("the link was closed without a goodbye")
)

// A Sequel is what follows the part of a stream that a receiver has had.
type Sequel int

// The sequels, from best to worst.
const (
	Complete  Sequel = iota // nothing
	Continued               // a successor of either end goes on from here
	Forfeited               // the stream goes on without this end
)

// A Link joins a stream to a place in an outbox, to a source of an inbox, or to
// both. Its fields are set before Connect, and its methods are safe for
// concurrent use.
type Link[P any] struct {
	wire.Stream
	Agreement
	Bell     await.Bell
	Patience time.Duration // this end's StallTimeout
	MaxSize  int           // and its limit
	// Heard, unless it is nil, grows whenever a byte arrives. OnSilence is then
	// called before a silent link is closed.
	Heard     func() int64
	OnSilence func()

	Place *outbox.Place

	Source  *inbox.Source[P]
	Account *Account
	View    *View[P]                              // a subscriber's
	Gap     func(missed int64, cause error) error // makes what receivers get
	OnEnd   func(Sequel)                          // the sender has no more for us
	OnStop  func(seq int64, sequel Sequel)        // the same after a Drain; it gives back all that follows seq

	join    Join
	change  change // the reader's
	vitals  vitals
	credit  atomic.Int64 // as last given
	arrived atomic.Int64 // bytes of data read, which the source gets a moment later
	sawEnd  atomic.Bool
	stopped atomic.Bool           // our Drain has been answered
	bye     atomic.Pointer[frame] // to be sent next
	due     atomic.Int32          // why to write a receipt or a heartbeat
	pace    atomic.Int64          // microseconds that the sender wants between receipts
	timed   atomic.Bool           // the timer for a receipt is running

	mu          sync.Mutex // guards the timers
	beat, delay *time.Timer
	ended       bool
	reporter
}

// Connect readies the link for Run.
func (l *Link[P]) Connect() {
	l.vitals.born = time.Now()
	l.vitals.trip.Store(int64(l.RoundTrip))
	l.window, l.lap = firstWindow, time.Now()
	if l.Source != nil {
		l.Account.values = 0 // a skip that was under way is told again
		l.join = l.Account.Join(l.Source.Position())
		l.sawEnd.Store(l.Account.Ended)
		l.Source.Track(func() { l.want(dueNews) })
		l.Source.Connect(l)
		l.want(dueAlways)
	}
}

// Run serves the link, and returns why it ended.
func (l *Link[P]) Run() (cause error) {
	ended, written := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(written)
		_ = l.write(ended) // the reader learns of a failure too, after what is left to read
	}()
	if l.Heard != nil {
		l.listen(l.Heard(), 0)
	}
	if l.Source != nil {
		cause = l.Source.Pump()
	} else {
		for cause = wire.ErrInterrupted; errors.Is(cause, wire.ErrInterrupted); {
			_, cause = l.Read()
		}
	}
	refusing := l.bye.Load() != nil && l.bye.Load().kind == kindRefuse
	if within := await.LastWord; errors.Is(cause, ErrBye) || refusing {
		if l.Bye(0); refusing { // the peer has no other way to learn why
			within = l.Patience
		}
		select {
		case <-written:
		case <-time.After(within):
		}
	}
	l.Stream.Close(nil)
	close(ended)
	if <-written; l.View != nil {
		l.View.unlink()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	for _, timer := range []*time.Timer{l.beat, l.delay} {
		if timer != nil {
			timer.Stop()
		}
	}
	switch {
	case l.bye.Load() != nil && !errors.Is(cause, ErrBye) && !refusing:
		return ErrLeft
	case errors.Is(cause, io.EOF):
		return errClosed
	}
	return cause
}

// Close ends the link without a goodbye.
func (l *Link[P]) Close(cause error) {
	if l.Stream.Close(cause); l.Source != nil {
		l.Source.Hurry()
	}
}

// Bye ends the link for good, with a last receipt. final is the last message of
// this end's stream. The peer answers in kind.
func (l *Link[P]) Bye(final int64) {
	bye := newFrame(kindBye, final)
	l.bye.CompareAndSwap(nil, &bye)
	l.Bell.Ring()
}

// write is the link's one writer, but for what a sender offers an idle link.
func (l *Link[P]) write(ended <-chan struct{}) (err error) {
	if !l.Dialled {
		err = l.join.writeTo(l.Stream)
	}
	for err == nil {
		if bye := l.bye.Load(); bye != nil {
			return cmp.Or(l.report(dueAlways), bye.writeTo(l.Stream))
		}
		if l.View != nil {
			err = l.tellWishes()
		}
		if due := l.due.Swap(0); due != 0 && err == nil {
			err = l.report(due)
		}
		var it outbox.Item
		if l.Place != nil && err == nil {
			it = l.Place.Next()
		}
		if l.Source != nil && (it.Step == outbox.Ask || it.Step == outbox.End || it.Starved) {
			l.Source.Attend()
		}
		if it.Passed != 0 {
			if err = newFrame(kindPicked, it.Passed).writeTo(l.Stream); err != nil {
				break
			}
		}
		switch it.Step {
		case outbox.Wait:
			select {
			case <-l.Bell:
				// On a lane many goroutines send a message each. Those that are ready go first, or this
				// one would run right after each of them.
				if l.Account.Lane != 0 {
					runtime.Gosched()
				}
			case <-ended:
				return nil
			}
			continue
		case outbox.Write:
			err = l.Write(it.Run)
		default:
			err = itemFrame(it).writeTo(l.Stream)
		}
		if err == nil {
			l.Place.Wrote(nil)
		}
	}
	return err
}

func (l *Link[P]) tellWishes() error {
	for _, f := range l.View.news(l) {
		if err := f.writeTo(l.Stream); err != nil {
			return err
		}
		l.Source.Attend()
	}
	return nil
}
