package command

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"

	"golang.org/x/term"

	"github.com/mangrove-sp/mangrove/internal/notice"
	"github.com/mangrove-sp/mangrove/internal/textio"
)

var (
	name  string // of the program
	level slog.LevelVar
)

// A Style is an SGR parameter.
type Style string

// The styles in use.
const (
	Bold     Style = "1"
	unstyled Style = ""
	red      Style = "31"
	yellow   Style = "33"
)

// IsTerminal reports whether f is a terminal.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Paint styles text for f, if that is a terminal and NO_COLOR is not set.
func Paint(f *os.File, style Style, text string) string {
	if style == unstyled || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" || !IsTerminal(f) {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// say escapes its text, which may quote a peer.
func say(style Style, text string) {
	fmt.Fprintln(os.Stderr, Paint(os.Stderr, style, name+":"), textio.Printable(text))
}

// Quiet reports whether --quiet was given.
func Quiet() bool { return level.Level() > slog.LevelInfo }

// Notef prints a line of news, unless --quiet was given.
func Notef(format string, args ...any) {
	if !Quiet() {
		fmt.Fprintln(os.Stderr, textio.Printable(fmt.Sprintf(format, args...)))
	}
}

// Warnf prints a warning, even with --quiet.
func Warnf(format string, args ...any) { say(yellow, fmt.Sprintf(format, args...)) }

// handler shows the library's log as lines of text.
type handler struct{}

func (handler) Enabled(_ context.Context, l slog.Level) bool { return l >= level.Level() }
func (h handler) WithAttrs([]slog.Attr) slog.Handler         { return h }
func (h handler) WithGroup(string) slog.Handler              { return h }

func (handler) Handle(ctx context.Context, r slog.Record) error {
	n := notice.Of(ctx)
	if (n == notice.LinkBroke || n == notice.Gap) && level.Level() > slog.LevelDebug {
		return nil // the command warns when it reaches the gap
	}
	if n == notice.StoreFailed {
		return nil // the command fails with it
	}
	text := cmp.Or(n.Text, r.Message)
	r.Attrs(func(a slog.Attr) bool {
		switch a.Key {
		case "cause":
			text += ": " + a.Value.String()
		case "peer":
			text += " with " + a.Value.String()
		case "name":
			text += " named " + a.Value.String()
		default:
			text += " on " + a.Value.String()
		}
		return true
	})
	if r.Level < slog.LevelWarn {
		say(unstyled, text)
	} else {
		say(yellow, text)
	}
	return nil
}
