package pubsub

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/store"
)

// A Start is a place in a stored stream. The zero value is now or, if the publisher
// has Backlog, the first message that nobody has taken.
type Start socket.Start

// Oldest is the first message that a store still has.
var Oldest = Start(socket.StartAt(outbox.Oldest, 0))

// AtSeq is the message with this [Message.Seq]. It may be the next to be published, but no later one.
func AtSeq(seq uint64) Start {
	return Start(socket.StartAt(outbox.After, int64(min(seq, math.MaxInt64))-1))
}

// AtTime is the first message that was stored at t or later, by the publisher's clock.
// A time that is still to come there means now.
func AtTime(t time.Time) Start { return Start(socket.StartAt(outbox.Since, t.UnixMicro())) }

// Seq returns the argument of AtSeq, if that has made s.
func (s Start) Seq() (seq uint64, ok bool) {
	w := socket.Start(s).Wire()
	return uint64(w.N + 1), w.Kind == outbox.After
}

// Time returns the argument of AtTime, if that has made s.
func (s Start) Time() (t time.Time, ok bool) {
	w := socket.Start(s).Wire()
	return time.UnixMicro(w.N), w.Kind == outbox.Since
}

// unbounded returns the error for a publisher that stores nothing, if it has bounds for that.
func (c Config) unbounded() error {
	if c.StoreBytes != 0 || c.StoreAge != 0 {
		return errors.New("Config.StoreBytes and StoreAge bound a Store, and there is none")
	}
	return nil
}

func (c Config) store() (cfg store.Config, err error) {
	switch {
	case c.StoreBytes < 0 || c.StoreAge < 0:
		err = errors.New("Config.StoreBytes and StoreAge can't be negative")
	case c.Store == "" && c.Engine == nil:
		err = c.unbounded()
	case c.Store == "":
	case c.Engine != nil:
		err = fmt.Errorf("an Engine's subscribers can't read a Store: %w", errors.ErrUnsupported)
	case c.Drop:
		err = errors.New("with a Store a subscriber that lags holds nobody up, so it can't be combined with Drop")
	case c.Raw && c.Retain:
		err = errors.New("a Store can't tell topics without a separator, so it can't be combined with both Raw and Retain")
	}
	return store.Config{Dir: c.Store, Bytes: cmp.Or(c.StoreBytes, 1<<30), Age: c.StoreAge}, err
}
