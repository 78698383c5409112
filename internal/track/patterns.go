package track

import (
	"fmt"

	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// This file has the frames that carry patterns, and a publisher's side of them.

// The flags that precede a pattern's length.
const (
	flagPrefix = 1 << iota
	flagWild
	flagRemove
)

const rawFormat = 256 // in place of a separator

func patternFrame(kind byte, format filter.Format, n ...int64) frame {
	return newFrame(kind, append([]int64{max(int64(format.Sep), flag(format.Raw, rawFormat))}, n...)...)
}

// addPattern reports whether the frame had room.
func (f *frame) addPattern(p filter.Pattern, add bool) bool {
	fits := 8*numbers[f.kind]+len(f.rest)+2+len(p.Text) <= wire.ControlSlack
	if fits {
		flags := flag(p.Prefix, flagPrefix) | flag(p.Wild, flagWild) | flag(!add, flagRemove)
		f.rest = append(append(f.rest, byte(flags), byte(len(p.Text))), p.Text...)
	}
	return fits
}

func wishFrames(format filter.Format, changes map[filter.Pattern]bool, version int64) (frames []frame) {
	f := patternFrame(kindWish, format)
	for p, add := range changes {
		for !f.addPattern(p, add) {
			frames, f = append(frames, f), patternFrame(kindWish, format)
		}
	}
	f.n[1] = version + 1
	return append(frames, f)
}

// A change is what a subscriber has sent of a new version of its patterns.
type change struct{ added, removed []filter.Pattern }

func (c *change) read(f frame) (filter.Format, error) {
	format := filter.Format{Sep: byte(f.n[0]), Raw: f.n[0] == rawFormat}
	for rest := f.rest; len(rest) > 0; rest = rest[2+int(rest[1]):] {
		if len(rest) < 2 || len(rest) < 2+int(rest[1]) {
			return format, Violation("a pattern is cut short")
		}
		p := filter.Pattern{Text: string(rest[2:][:rest[1]]), Prefix: rest[0]&flagPrefix != 0, Wild: rest[0]&flagWild != 0}
		if rest[0]&flagRemove != 0 {
			c.removed = append(c.removed, p)
		} else {
			c.added = append(c.added, p)
		}
	}
	return format, nil
}

// wish applies a version of the peer's patterns once its last frame has come.
func (l *Link[P]) wish(f frame) error {
	c := &l.change
	format, err := c.read(f)
	if whole := f.n[1] != 0; err != nil || !whole && max(len(c.added), len(c.removed)) <= filter.MaxPatterns {
		return err
	} else if whole {
		err = l.Place.Wish(format, c.added, c.removed, f.n[1])
	} else {
		err = filter.ErrTooMany
	}
	if *c = (change{}); err == nil {
		return nil
	}
	l.bye.CompareAndSwap(nil, &frame{kind: kindRefuse, rest: []byte(err.Error())})
	return fmt.Errorf("%w: %w", ErrProtocol, err)
}

func (l *Link[P]) recall(f frame) error {
	var c change
	format, err := c.read(f)
	if err == nil {
		l.Place.Recall(format, c.added, f.n[1], f.n[2])
	}
	return err
}
