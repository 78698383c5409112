package store

import (
	"encoding/json"
	"slices"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

// State is what a store knows besides its messages.
type State struct {
	Stream    []byte `json:"stream"`
	Secret    []byte `json:"secret"` // from which a dialler's tokens are made
	Separator byte   `json:"separator"`
	Raw       bool   `json:"raw"`
	Backlog   bool   `json:"backlog"` // the last life has it
	Held      int64  `json:"held"`    // the last message of an earlier life that had it
	Lives     []Life `json:"lives"`   // the latest, oldest first
	Boot      string `json:"boot"`    // the system's, in the last life
	Closed    bool   `json:"closed"`
	Synced    int64  `json:"synced"`
	Unseen    bool   `json:"unseen"` // no peer has heard of the last life
	Marks
}

// A Life is one opening of a store. After a power failure it can start at a lower
// number than a subscriber has seen, who can tell from this.
type Life struct {
	ID    int64 `json:"id"`
	After int64 `json:"after"` // the last message that it found
}

// MaxLives is how many lives a store remembers.
const MaxLives = 32

// Marks say who has come how far.
type Marks struct {
	Last        int64   `json:"last"`  // no number up to this is ever given out again
	Taken       int64   `json:"taken"` // by somebody, under Backlog
	Names       []Name  `json:"names"`
	NamesLost   int64   `json:"names_lost"` // the last message at a time when some were forgotten, or 0
	Breaks      []Break `json:"breaks"`
	BreaksMade  int64   `json:"breaks_made"`
	BreaksTaken int64   `json:"breaks_taken"`
}

// A Name is the place of a named subscriber.
type Name struct {
	Name   []byte `json:"name"`
	Joined int64  `json:"joined"` // it is owed what follows this message
	Taken  int64  `json:"taken"`
	Breaks int64  `json:"breaks"`
}

// A Break is a gap of the publisher's own, the Nth, after a message.
type Break struct {
	After int64 `json:"after"`
	N     int64 `json:"n"`
}

// IDSize is the length of Stream and of Secret.
const IDSize = 16

const largest = 1 << 61 // leaves room for a stream to go on, below what a link can carry

func (s State) encode() []byte {
	content, _ := json.Marshal(s) // plain fields always encode
	return seal(content)
}

func decodeState(sealed []byte) (s State, err error) {
	content, err := unseal(sealed)
	if err != nil {
		return s, err
	}
	beyond := func(numbers ...int64) bool { return slices.Min(numbers) < 0 || slices.Max(numbers) > s.Last }
	if json.Unmarshal(content, &s) != nil || len(s.Stream) != IDSize || len(s.Secret) != IDSize || s.Last > largest || beyond(s.Taken, s.NamesLost) ||
		slices.ContainsFunc(s.Names, func(n Name) bool { return beyond(n.Joined, n.Taken) }) {
		return State{}, errDamaged
	}
	return s, nil
}

// Values are a publisher's retained messages as of the message Last, in numbered frames.
type Values struct {
	Last   int64
	Frames []byte
}

func (v Values) encode() []byte {
	return seal(append(order.AppendUint64(nil, uint64(v.Last)), v.Frames...))
}

func decodeValues(sealed []byte) (Values, error) {
	content, err := unseal(sealed)
	if err != nil {
		return Values{}, err
	}
	if len(content) < 8 || order.Uint64(content) > largest {
		return Values{}, errDamaged
	}
	v := Values{wire.Number(content), content[8:]}
	if run, _, _ := wire.Split(v.Frames, wire.NumberedHead, wire.MaxSize); len(run.Data) != len(v.Frames) { // it stops at any error
		return Values{}, errDamaged
	}
	return v, nil
}
