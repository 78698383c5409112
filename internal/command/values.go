package command

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"
)

// A guard checks the flags that take one value, of which urfave/cli would keep
// the last and read 010 as octal. It is a nameless flag that comes after them,
// because only a flag's Apply sees the flag set before it is parsed.
type guard struct {
	flags   []cli.Flag
	refusal error
}

// guarded returns flags with a guard, and the handler for their errors.
func guarded(flags []cli.Flag) ([]cli.Flag, cli.OnUsageErrorFunc) {
	g := &guard{flags: flags}
	return append(flags, g), func(_ *cli.Context, err error, _ bool) error {
		return usageError{cmp.Or(g.refusal, err)} // package flag quotes the value, which may hold a password
	}
}

func (*guard) String() string  { return "" }
func (*guard) Names() []string { return nil }
func (*guard) IsSet() bool     { return false }

func (g *guard) Apply(set *flag.FlagSet) error {
	for _, f := range g.flags {
		if list, ok := f.(cli.DocGenerationSliceFlag); ok && list.IsSliceFlag() {
			continue
		}
		if doc, ok := f.(cli.DocGenerationFlag); ok && doc.TakesValue() {
			parsed := set.Lookup(f.Names()[0])
			parsed.Value = &single{Value: parsed.Value, flag: f, guard: g}
		}
	}
	return nil
}

// A single is a value that is set once.
type single struct {
	flag.Value
	flag  cli.Flag
	guard *guard
	given bool
}

// String is also called on a zero value, when package flag lists the defaults.
func (s *single) String() string {
	if s.Value == nil {
		return ""
	}
	return s.Value.String()
}

func (s *single) Set(text string) (err error) {
	switch s.flag.(type) {
	case *cli.IntFlag:
		text, err = decimal(text)
	case *cli.DurationFlag:
		err = checkDuration(text)
	}
	if s.given {
		err = errors.New("takes one value, and is given more than once")
	}
	if s.given = true; err != nil {
		s.guard.refusal = fmt.Errorf("--%s %w", s.flag.Names()[0], err)
		return err
	}
	return s.Value.Set(text)
}

var errNegative = errors.New("can't be negative")

// decimal returns a count without the leading zeros that would make it octal.
func decimal(text string) (string, error) {
	switch n, err := strconv.Atoi(text); {
	case n < 0:
		return "", errNegative
	case errors.Is(err, strconv.ErrRange):
		return "", fmt.Errorf("is %q, which is too large", text)
	case err != nil:
		return "", fmt.Errorf("is %q; want a whole number in decimal digits", text)
	default:
		return strconv.Itoa(n), nil
	}
}

func checkDuration(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil {
		if _, notNumber := strconv.ParseFloat(text, 64); notNumber == nil {
			if d, err = time.ParseDuration(text + "s"); err == nil && d >= 0 {
				return fmt.Errorf("is %q, which has no unit; for seconds, write %ss", text, text)
			}
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("is %q; want a time such as 500ms, 5s or 1h30m", text)
	case d < 0:
		return errNegative
	}
	return nil
}
