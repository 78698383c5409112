package track

import (
	"cmp"
	"errors"
	"io"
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

	join    Join
	change  change // the reader's
	vitals  vitals
	credit  atomic.Int64 // as last given
	arrived int64        // the reader's count of data bytes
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
	if l.init(l.RoundTrip); l.Source != nil {
		l.Account.values = 0 // a skip that was under way is told again
		l.join = l.Account.Join(l.Source.Position())
		l.sawEnd.Store(l.Account.Ended)
		l.Source.Track(func() { l.want(dueNews) })
		l.Source.Connect(l)
		l.want(dueAlways)
	}
}

// answerWithin bounds the writing of a goodbye that answers the peer's.
const answerWithin = 100 * time.Millisecond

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
	if errors.Is(cause, ErrBye) || refusing {
		l.Bye(0)
		select {
		case <-written:
		case <-time.After(answerWithin):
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

// Read implements wire.Source. It obeys a control frame, and then returns
// wire.ErrInterrupted, since that may have brought something to hand out.
func (l *Link[P]) Read() (wire.Run, error) {
	run, err := l.Stream.Read()
	if err != nil {
		return run, err
	}
	if l.vitals.heardAt.Store(int64(l.vitals.now())); run.Kind != 0 {
		defer run.Buf.Release()
		return wire.Run{}, cmp.Or(l.obey(run), wire.ErrInterrupted)
	}
	if err = l.admit(len(run.Data)); err == nil {
		err = l.Account.data(run.Count)
	}
	if err != nil {
		run.Buf.Release()
		return wire.Run{}, err
	}
	return run, nil
}

// admit books data against the credit.
func (l *Link[P]) admit(size int) error {
	if l.arrived >= l.credit.Load() {
		return violation("it sends without credit")
	}
	l.arrived += int64(size)
	l.soon()
	return nil
}

func (l *Link[P]) obey(run wire.Run) error {
	f, err := parse(run)
	switch _, known := numbers[f.kind]; {
	case err != nil:
		return err
	case !known: // a later version's
		return nil
	case f.kind == kindBeat:
		l.vitals.hear(f.n[0], f.n[1])
		l.vitals.newest.Store(f.n[2])
		return nil
	case f.kind == kindAsk && f.n[0] == 0:
		l.pace.Store(min(f.n[1], 1<<40))
		return nil
	case f.kind == kindRefuse:
		return refusal(f)
	case f.kind == kindBye:
		if l.Source != nil && !l.stopped.Load() && l.bye.Load() == nil {
			l.tell(l.Account.bye(f.n[0], f.n[1] != 0), 0)
		}
		return ErrBye
	case f.kind == kindReceipt && l.Place != nil:
		l.vitals.hear(f.n[5], f.n[6])
		return l.Place.Confirm(f.receipt())
	case f.kind == kindWish && l.Source == nil:
		return l.wish(f)
	case f.kind == kindRecall && l.Source == nil:
		return l.recall(f)
	case l.Source != nil:
		return l.follow(f, run.Buf)
	}
	return violation("it sent a frame of kind %q", f.kind)
}

// follow obeys a frame from the sending side.
func (l *Link[P]) follow(f frame, buf *wire.Buffer) (err error) {
	var g gap
	a := l.Account
	switch l.soon(); f.kind {
	case kindStart:
		if g, err = a.start(f.n[0], f.n[1], f.n[2], f.n[4] != 0); err == nil {
			l.Source.Begin(a.at, f.n[3])
			l.tell(g, 0)
		}
	case kindSkip:
		if g, err = a.skip(f.n[0], f.n[1], f.n[3], outbox.Why(f.n[2])); err == nil {
			l.tell(g, 0)
		}
	case kindValues, kindPicked, kindRecalled:
		err = l.numbered(f, buf)
	case kindWished:
		if l.View == nil {
			return violation("it confirms patterns, and this end has none")
		}
		err = l.View.confirm(f.n[0]-1, a.decided())
	case kindBreak:
		l.tell(a.broke(f.n[0]), f.n[0])
	case kindAsk:
		l.Source.Ask(f.n[0])
		l.want(dueNews)
	case kindStop:
		l.Source.GiveBack(f.n[0])
		l.stopped.Store(true)
		switch offered := f.n[1] != 0; {
		case a.Ended:
			l.OnEnd(Complete)
		case offered:
			l.OnEnd(Continued)
		default:
			l.OnEnd(Forfeited)
		}
		l.want(dueAlways)
	case kindEnd:
		a.Ended = true
		l.sawEnd.Store(true)
		l.Source.Ask(a.at)
		l.OnEnd(Sequel(min(f.n[0], 1)))
		l.want(dueNews)
	default:
		err = violation("it sent a frame of kind %q", f.kind)
	}
	return err
}

// numbered obeys a frame of messages that carry their numbers.
func (l *Link[P]) numbered(f frame, buf *wire.Buffer) (err error) {
	run, _, malformed := wire.Split(f.rest, wire.NumberedHead, l.MaxSize)
	if malformed != nil || len(run.Data) != len(f.rest) {
		return violation("the messages in its frame of kind %q are malformed", f.kind)
	} else if run.Count > 0 {
		err = l.admit(len(run.Data))
	}
	switch a := l.Account; {
	case err != nil:
	case f.kind == kindValues:
		err = a.retained(run)
	case f.kind == kindPicked:
		err = a.picked(run, f.n[0])
	case l.View != nil:
		return l.View.recalled(run, f.n[0] != 0)
	default:
		err = violation("it sent a frame of kind %q", f.kind)
	}
	if err == nil && run.Count > 0 {
		run.Buf = buf.Retain()
		l.Source.Values(run, l.Account.at)
	} else if err == nil {
		l.tell(gap{}, 0)
	}
	return err
}

// tell brings the source up to the account's position, after any gap.
func (l *Link[P]) tell(g gap, breaks int64) {
	var err error
	if g.cause != nil {
		err = l.Gap(g.missed, g.cause)
	}
	l.Source.Jump(l.Account.at, err, breaks)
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
