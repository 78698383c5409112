// Package command has what pubsubdemo and pairdemo share: exit codes, signals,
// link flags, and what they say on stderr.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/netconn"
)

// version is set by the release build.
var version string

// A usageError is a wrong call, which exits 2.
type usageError struct{ error }

// Usagef returns the error for a wrong call.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// ErrSilent exits 1 without a message.
var ErrSilent = errors.New("failed")

// ErrInterrupted is the cause of a command's context after Ctrl-C or SIGTERM.
var ErrInterrupted = errors.New("interrupted")

// Main runs app and exits.
func Main(app *cli.App) {
	name = app.Name
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	app.Version, app.EnableBashCompletion = version, true
	app.DisableSliceFlagSeparator = true // a comma is part of a topic
	app.ExitErrHandler = func(*cli.Context, error) {}
	app.Flags, app.OnUsageError = guarded(app.Flags)
	app.Before = checkRoot
	app.Commands = append(app.Commands, completion(app))
	for _, c := range app.Commands {
		c.Flags, c.OnUsageError = guarded(c.Flags)
		c.HideHelpCommand = true
		if c.ArgsUsage == "" {
			c.Before, c.ArgsUsage = checkNoArgs, " "
		}
	}
	os.Exit(exitCode(app.RunContext(interruptible(), flagsFirst(app, os.Args))))
}

// flagsFirst lets flags follow a command's argument, where urfave/cli would stop looking for them.
func flagsFirst(app *cli.App, args []string) []string {
	if len(args) > 3 && !strings.HasPrefix(args[2], "-") {
		if c := app.Command(args[1]); c != nil && c.ArgsUsage != " " && !c.Hidden {
			return slices.Concat(args[:2], args[3:], args[2:3])
		}
	}
	return args
}

func checkRoot(c *cli.Context) error {
	word := c.Args().First()
	switch {
	case !c.Args().Present():
		return nil
	case c.App.Command(word) == nil && (word == "" || c.NumFlags() > 0):
		return Usagef("unexpected argument %q", address.Redact(word))
	case c.App.Command(word) == nil:
		return Usagef("unknown command %q. %s", address.Redact(word), cli.SuggestCommand(c.App.VisibleCommands(), word))
	case c.NumFlags() > 0:
		// urfave/cli would give the command its default instead.
		return Usagef("flags go after the command: %s %s --%s ...", name, word, c.LocalFlagNames()[0])
	}
	return nil
}

func checkNoArgs(c *cli.Context) error {
	if c.Args().Present() {
		return Usagef("unexpected argument %q; %s takes only flags", address.Redact(c.Args().First()), c.Command.Name)
	}
	return nil
}

// echo is how long further signals count as the first. One stop often arrives
// twice: timeout(1) signals its child, and then the whole process group.
const echo = 300 * time.Millisecond

// interruptible returns a context that the first signal ends. A second exits.
func interruptible() context.Context {
	signal.Ignore(syscall.SIGPIPE) // a closed stdout becomes an error, so sockets still get closed
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		<-signals
		cancel(ErrInterrupted)
		for first := time.Now(); time.Since(first) < echo; {
			<-signals
		}
		os.Exit(1)
	}()
	return ctx
}

func exitCode(err error) int {
	_, wrongCall := errors.AsType[usageError](err)
	_, noSuchHelp := errors.AsType[cli.ExitCoder](err)
	switch {
	case err == nil, ReaderGone(err):
		return 0
	case errors.Is(err, ErrSilent):
		return 1
	}
	for line := range strings.Lines(err.Error()) {
		say(red, strings.TrimSpace(line))
	}
	if wrongCall || noSuchHelp && strings.HasPrefix(err.Error(), "No help topic") {
		say(unstyled, fmt.Sprintf("see '%s --help'", name))
		return 2
	}
	return 1
}

// ReaderGone reports whether err means that nobody reads stdout any more.
func ReaderGone(err error) bool {
	failed, ok := errors.AsType[*os.PathError](err)
	return ok && failed.Path == os.Stdout.Name() && netconn.IsBrokenPipe(failed)
}

// Cause replaces the error of an ended context with the reason why it ended.
// An interruption is no failure.
func Cause(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = context.Cause(ctx)
	}
	if errors.Is(err, ErrInterrupted) {
		return nil
	}
	return err
}
