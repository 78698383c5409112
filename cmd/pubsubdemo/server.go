package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func serverCommand() *cli.Command {
	return &cli.Command{
		Name:  "server",
		Usage: "publish the lines of stdin, or one payload",
		Description: `Each line is topic|payload, or a bare payload. The server waits for a subscriber,
holds its input whenever it has none, and exits 0 once everything is taken.

   printf 'Weather|sunny\nFinance|up\n' | pubsubdemo server
   tail -f app.log | pubsubdemo server --topic log
   pubsubdemo server --topic tick --data now --count 10 --interval 1s
   pubsubdemo server --url tcp://collector:56565 --dial < events.txt
   pubsubdemo server --format json < capture.jsonl
   pubsubdemo server --url tcp://collector:56565 --dial --store spool <> app.fifo`,
		Flags: withCommonFlags(slices.Concat([]cli.Flag{
			urlFlag("`URL` to listen on"),
			command.Switch("dial", "dial subscribers that listen"),
			&cli.StringFlag{Name: "topic", Usage: "publish each whole line, blank ones too, under `TOPIC`"},
			&cli.StringFlag{Name: "data", Usage: "publish `TEXT` instead of stdin"},
			&cli.StringFlag{Name: "file", Usage: "publish the bytes of `FILE` as one payload; - is stdin", TakesFile: true},
			&cli.StringFlag{Name: "format", Value: "text", Usage: "`FORMAT` of the lines: text, or a client's json or hex"},
			command.Count("count", 0, "send --data or --file `N` times, or stop after N lines; 0 is once, or all lines"),
			command.Duration("interval", 0, "pause for `TIME` between messages"),
			command.Count("wait-subscribers", 1, "first wait for `N` subscribers; 0, --drop and --retain don't wait or hold"),
			command.Duration("timeout", 0, "fail when a wait for subscribers lasts `TIME`; 0 is never"),
			command.Switch("stay", "keep serving after the input has ended, until a signal"),
		}, feedFlags())...),
		Action: server,
	}
}

func server(c *cli.Context) error {
	urls := c.StringSlice("url")
	s, err := readSettings(c, urls...)
	if err != nil {
		return err
	}
	feed, err := readFeed(c, s)
	if err != nil {
		return err
	}
	subscribers := c.Int("wait-subscribers")
	if isLive(c) && !c.IsSet("wait-subscribers") {
		subscribers = 0
	}
	left := await.NewBell()
	if s.Backlog = subscribers > 0 && !isLive(c) && !onNATS(urls); s.Backlog {
		s.OnEvent = func(e pubsub.Event) {
			if e.Kind == pubsub.Disconnected {
				left.Ring()
			}
		}
	}
	pub, err := s.openPublisher(c, urls, c.Bool("dial"))
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(c.Context)
	defer stop(nil)
	waitFor := func(n int) error {
		what := fmt.Sprintf("%s on %s", english.Plural(n, "subscriber", ""), pub.Addr())
		return command.Await(ctx, what, c.Duration("timeout"), func(ctx context.Context) error { return pub.WaitSubscribers(ctx, n) })
	}
	stored := socket.Of(pub).Stored()
	if stored && s.Backlog && subscribers == 1 { // the store holds the input meanwhile
		left.Ring()
	} else if err = waitFor(subscribers); err != nil {
		if err = feed.cause(ctx, err); err != nil && c.Err() != nil {
			return errors.Join(err, pub.Shutdown(ctx)) // a gap for those who have come
		}
		return errors.Join(err, pub.Close())
	}
	var staying atomic.Bool
	go func() {
		for range left {
			if err := waitFor(1); err != nil && !errors.Is(err, pubsub.ErrClosed) && !staying.Load() {
				stop(err)
				return
			}
		}
	}()
	lingering, cancel := command.Linger(ctx, socket.Of(pub))
	defer cancel()
	err = feed.run(ctx, lingering, pub)
	if stored {
		err = cmp.Or(pub.Flush(context.WithoutCancel(ctx)), err)
	}
	if staying.Store(err == nil && c.Bool("stay")); staying.Load() {
		<-ctx.Done()
	}
	if stored {
		return closeStore(ctx, lingering, pub, err, subscribers == 0)
	}
	if ctx.Err() != nil && c.Err() == nil { // timed out, so don't wait once more
		return errors.Join(context.Cause(ctx), feed.shortfall(ctx, pub), pub.Shutdown(ctx))
	}
	untaken := waitTaken(lingering, pub, ending{gap: err != nil, live: subscribers == 0})
	if short := feed.shortfall(lingering, pub); short != nil && untaken != nil {
		if untaken = errors.Join(untaken, short); errors.Is(err, command.ErrCutShort) {
			err = nil // it names a line that nobody has taken
		}
	}
	return errors.Join(err, untaken, closePublisher(lingering, pub))
}

// closeStore ends a server whose input is in its store, as far as err has let it come.
func closeStore(ctx, lingering context.Context, pub *pubsub.Publisher, err error, live bool) error {
	untaken := waitTaken(lingering, pub, ending{gap: err != nil, live: live, stored: ctx.Err() != nil || err != nil})
	if cause := command.Cause(ctx, ctx.Err()); cause != nil && !errors.Is(err, cause) {
		untaken = cause // a timeout
	}
	closed := closePublisher(lingering, pub)
	if loss, failed := errors.AsType[*pubsub.LossError](closed); failed && errors.Is(err, loss.Cause) {
		err, closed = loss.Cause, nil
	}
	if _, hasLine := errors.AsType[*textio.LineError](err); err != nil && !hasLine && !errors.Is(err, command.ErrCutShort) {
		err = fmt.Errorf("%w\nonly the first %s of the input got into the store", err, messages(socket.Of(pub).Written()))
	}
	return errors.Join(err, untaken, closed)
}
