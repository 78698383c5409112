package track

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/store"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// An Account follows the numbers of one sender's stream across its links, so
// that every message is either received or told as missed, once. It does no
// I/O, and is for one goroutine at a time.
type Account struct {
	Known bool // the sender has said where the stream starts for us
	Ended bool
	// FromStart makes it a gap if that is not at its first message.
	FromStart bool
	Start     outbox.Start // what to ask for
	Lane      int64        // as in Join
	// Lives are those of the sender's store, as of the last link. With a store, the stream
	// may go on after any goodbye.
	Lives []store.Life

	first   int64 // where the sender has said that our share begins
	at      int64 // the last number that has been passed
	counted int64 // messages received, or told as missed, or not ours
	breaks  int64
	to      int64 // where the present skip ends
	values  int64 // still to come in it
}

// A gap is messages that were missed. Its zero value is none.
type gap struct {
	missed int64
	cause  error
}

func gapOf(missed int64, cause error) gap {
	if missed == 0 {
		return gap{}
	}
	return gap{missed, cause}
}

// The causes of gaps.
var (
	errLateStart = errors.New("the stream had begun before this link")
	errUnmet     = errors.New("the sender can't start where this end has asked: it has no store, or that is before its oldest message or beyond its next")
	errBreak     = errors.New("the sender reported a gap of its own")
	errBrokeOff  = errors.New("the sender stopped before the end of its stream")
	skipCauses   = map[outbox.Why]error{
		outbox.Lagged:   errors.New("this end lagged, and the sender drops"),
		outbox.CutOff:   fmt.Errorf("%w: this end took nothing while others waited", outbox.ErrCutOff),
		outbox.TooLarge: fmt.Errorf("%w for this end", wire.ErrTooLarge),
		outbox.Expired:  errors.New("they have gone from the sender's store, at its bound"),
		outbox.Damaged:  errors.New("the sender's store is damaged there"),
	}
	errAbsent = errors.New("this end was away for longer than the sender could keep them")
)

func (a *Account) start(at, owed, first int64, unmet bool) (gap, error) {
	if a.Known || owed < at {
		return gap{}, Violation("it starts its stream anew")
	}
	a.Known, a.at, a.counted, a.first = true, at, owed, first
	switch {
	case unmet && a.Start.Kind == outbox.Unbroken:
		return gap{cause: errLateStart}, nil
	case unmet:
		return gap{cause: errUnmet}, nil
	case !a.FromStart:
		return gap{}, nil
	}
	return gapOf(owed, errLateStart), nil
}

// Forked reports whether a stored stream has given numbers that this end has seen to other
// messages, or may have. It returns an account that starts after the last message that is
// the same in both.
func (a *Account) Forked(lives []store.Life) (fresh Account, forked bool) {
	if !a.Known || !a.Stored() {
		return fresh, false
	}
	// What follows the last life that both know of has started from a common message.
	ours, theirs := len(a.Lives), -1
	for ours > 0 && theirs < 0 {
		ours--
		theirs = slices.Index(lives, a.Lives[ours])
	}
	later, seen := lives[theirs+1:], max(a.at, a.to)
	shared := seen
	if theirs >= 0 {
		later = slices.Concat(later, a.Lives[ours+1:])
	}
	for _, life := range later {
		shared = min(shared, life.After)
	}
	// A copy that is restored may have been made in mid-life, so nothing is sure of it.
	return Account{Start: outbox.Start{Kind: outbox.Fork, N: shared}, first: a.first}, shared < seen || theirs < 0 || ours+1 < len(a.Lives)
}

// Join says how far the account and its source have come. No link of theirs may be running.
func (a *Account) Join(received, taken, breaks int64) Join {
	return Join{a.Known, received, taken, breaks, a.first, a.Start, a.Lane}
}

// Stored reports whether the sender has a store.
func (a *Account) Stored() bool { return len(a.Lives) > 0 }

func (a *Account) flowing() error {
	if !a.Known || a.Ended || a.values > 0 {
		return Violation("it sends outside its stream")
	}
	return nil
}

func (a *Account) data(count int) error {
	err := a.flowing()
	if err == nil {
		a.at += int64(count)
		a.counted += int64(count)
	}
	return err
}

// skip counts from what was told, so it can be repeated on a later link, or take
// the place of one whose values have not all come. Hidden values are not missed.
func (a *Account) skip(to, values, hidden int64, why outbox.Why) (gap, error) {
	missed := to - values - a.counted
	if a.values = 0; a.flowing() != nil {
		return gap{}, a.flowing()
	} else if missed < 0 || to < a.at {
		return gap{}, Violation("it skips back to %d", to)
	}
	missed = max(0, missed-hidden)
	if a.counted, a.to, a.values = a.counted+missed, to, values; values == 0 {
		a.at, a.counted = to, to
	}
	if cause, ok := skipCauses[why]; ok {
		return gapOf(missed, cause), nil
	}
	return gapOf(missed, errAbsent), nil
}

// ascend checks the numbers in a run, which may go up to last, and returns the position after it.
func (a *Account) ascend(run wire.Run, last int64) (at int64, err error) {
	at = a.at
	for rest := run.Data; len(rest) > 0; _, rest = wire.Cut(rest, wire.NumberedHead) {
		seq := wire.Number(rest)
		if seq <= at || seq > last {
			return 0, Violation("a message has the number %d, after %d", seq, at)
		}
		at = seq
	}
	return at, nil
}

// retained takes some of a skip's values.
func (a *Account) retained(run wire.Run) error {
	at, err := a.ascend(run, a.to)
	if count := int64(run.Count); err != nil || count == 0 || count > a.values {
		return cmp.Or(err, Violation("it sends %d retained values, and %d are due", count, a.values))
	}
	a.counted += int64(run.Count)
	if a.at, a.values = at, a.values-int64(run.Count); a.values == 0 {
		a.at, a.counted = a.to, a.to
	}
	return nil
}

// picked takes all that this end wants up to the message to.
func (a *Account) picked(run wire.Run, to int64) error {
	_, err := a.ascend(run, to)
	if err = cmp.Or(a.flowing(), err); err == nil && to < a.at {
		err = Violation("it goes back to %d", to)
	} else if err == nil {
		a.at, a.counted = to, a.counted+to-a.at
	}
	return err
}

func (a *Account) broke(n int64) gap {
	if n <= a.breaks {
		return gap{} // told on an earlier link
	}
	a.breaks = n
	return gap{cause: errBreak}
}

// bye ends the account of a sender whose last message is final. An early one
// has left before it served the link.
func (a *Account) bye(final int64, early bool) (g gap) {
	if a.Stored() {
		return g
	}
	if !a.Ended && (a.Known || !early) {
		if g.cause = errBrokeOff; a.Known {
			g.missed = max(0, final-a.counted)
		}
	}
	a.Ended = true
	return g
}
