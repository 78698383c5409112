package filter

import (
	"fmt"
	"maps"
	"strings"
)

// A Pattern is one topic, or every topic that starts with Text.
type Pattern struct {
	Text   string
	Prefix bool
	Wild   bool // each * in Text stands for any bytes but the delimiters
}

// The delimiters divide a topic into parts.
const delimiters = "./"

// Parse reads patterns as users write them.
func (f Format) Parse(texts []string) ([]Pattern, error) {
	patterns := make([]Pattern, len(texts))
	for i, text := range texts {
		if patterns[i] = (Pattern{Text: text, Prefix: true}); f.Raw {
			continue
		}
		stem := strings.TrimRight(text, "*")
		if !f.Allows(stem) {
			return nil, f.errSeparator(text)
		}
		patterns[i] = Pattern{stem, stem != text, strings.Contains(stem, "*")}
	}
	return patterns, nil
}

// Cover returns a pattern that isn't wild and matches all that p does.
func (p Pattern) Cover() Pattern {
	if p.Wild {
		head, _, _ := strings.Cut(p.Text, "*")
		return Pattern{Text: head, Prefix: true}
	}
	return p
}

// The limits on the patterns that a publisher applies for one subscriber. They bound its
// memory, and the time that it spends on each message.
const (
	MaxPatterns = 10_000
	MaxLength   = 255
	maxStars    = 8
	maxPartial  = 100
	maxForms    = 64
)

// ErrTooMany is the refusal at MaxPatterns.
var ErrTooMany = fmt.Errorf("%w: a publisher takes up to %d patterns from a subscriber", ErrBadTopic, MaxPatterns)

// isPartial reports whether a * shares its part with other bytes. Such patterns may
// have to be tried one by one.
func (p Pattern) isPartial() bool {
	text := "." + p.Text
	if !p.Prefix {
		text += "."
	}
	for i := 1; p.Wild && i < len(text); i++ {
		if text[i] == '*' && (!isDelimiter(text[i-1]) || i+1 == len(text) || !isDelimiter(text[i+1])) {
			return true
		}
	}
	return false
}

// form is a wild pattern's stars and delimiters, and where it has other bytes. A topic can
// be led down a path of the index for each form.
func (p Pattern) form() Pattern {
	var text []byte
	for _, c := range []byte(p.Text) {
		if c == '*' || isDelimiter(c) {
			text = append(text, c)
		} else if len(text) == 0 || text[len(text)-1] != 'x' {
			text = append(text, 'x')
		}
	}
	p.Text = string(text)
	return p
}

// CheckSize returns why p can't be given to a publisher, if it can't.
func (p Pattern) CheckSize() error {
	if len(p.Text) > MaxLength || p.Wild && strings.Count(p.Text, "*") > maxStars {
		return fmt.Errorf("%w: a publisher takes patterns of up to %d bytes with up to %d * inside, and %.40q has %d bytes",
			ErrBadTopic, MaxLength, maxStars, p.Text, len(p.Text))
	}
	return nil
}

// CheckRoom returns why a publisher would refuse the set with these patterns added, if it would.
func (s *Set) CheckRoom(more []Pattern) error {
	var fresh Set
	for _, p := range more {
		if err := p.CheckSize(); err != nil {
			return err
		} else if !s.Has(p) {
			fresh.Add(p)
		}
		if s.Len()+fresh.Len() > MaxPatterns {
			return ErrTooMany
		} else if s.partial+fresh.partial > maxPartial {
			return fmt.Errorf("%w: a publisher takes up to %d patterns in which an inner * stands beside other bytes than . and /", ErrBadTopic, maxPartial)
		}
	}
	maps.DeleteFunc(fresh.forms, func(form Pattern, _ int) bool { return s.forms[form] > 0 })
	if len(s.forms)+len(fresh.forms) > maxForms {
		return fmt.Errorf("%w: a publisher takes patterns with up to %d different arrangements of inner *, . and /", ErrBadTopic, maxForms)
	}
	return nil
}
