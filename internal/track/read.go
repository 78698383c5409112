package track

import (
	"cmp"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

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
	if l.arrived.Load() >= l.credit.Load() {
		return Violation("it sends without credit")
	}
	l.arrived.Add(int64(size))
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
	return Violation("it sent a frame of kind %q", f.kind)
}

// follow obeys a frame from the sending side.
func (l *Link[P]) follow(f frame, buf *wire.Buffer) (err error) {
	var g gap
	a := l.Account
	defer l.soon()
	switch f.kind {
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
			return Violation("it confirms patterns, and this end has none")
		}
		err = l.View.confirm(f.n[0]-1, a.at)
	case kindBreak:
		l.tell(a.broke(f.n[0]), f.n[0])
	case kindAsk:
		l.Source.Ask(f.n[0])
		l.want(dueNews)
	case kindStop:
		if a.Lane != 0 {
			return Violation("it stops a lane, which never drains")
		}
		sequel := Forfeited
		if offered := f.n[1] != 0; a.Ended {
			sequel = Complete
		} else if offered {
			sequel = Continued
		}
		l.OnStop(f.n[0], sequel)
		l.stopped.Store(true)
		l.want(dueAlways)
	case kindEnd:
		a.Ended = true
		l.sawEnd.Store(true)
		l.Source.Ask(a.at)
		l.OnEnd(Sequel(min(f.n[0], 1)))
		l.want(dueNews)
	default:
		err = Violation("it sent a frame of kind %q", f.kind)
	}
	return err
}

// numbered obeys a frame of messages that carry their numbers.
func (l *Link[P]) numbered(f frame, buf *wire.Buffer) (err error) {
	run, _, malformed := wire.Split(f.rest, wire.NumberedHead, l.MaxSize)
	if malformed != nil || len(run.Data) != len(f.rest) {
		return Violation("the messages in its frame of kind %q are malformed", f.kind)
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
		err = Violation("it sent a frame of kind %q", f.kind)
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
