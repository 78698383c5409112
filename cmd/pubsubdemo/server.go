package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/intern"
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
   pubsubdemo server --url tcp://collector:56565 --dial < events.txt`,
		Flags: withCommonFlags(slices.Concat([]cli.Flag{
			urlFlag("`URL` to listen on"),
			command.Switch("dial", "dial subscribers that listen"),
			&cli.StringFlag{Name: "topic", Usage: "publish each whole line, blank ones too, under `TOPIC`"},
			&cli.StringFlag{Name: "data", Usage: "publish `TEXT` instead of stdin"},
			&cli.StringFlag{Name: "file", Usage: "publish the bytes of `FILE` as one payload", TakesFile: true},
			command.Count("count", 0, "send --data or --file `N` times, or stop after N lines; 0 is once, or all lines"),
			command.Duration("interval", 0, "pause for `TIME` between messages"),
			command.Count("wait-subscribers", 1, "first wait for `N` subscribers; 0, --drop and --retain don't wait or hold"),
			command.Duration("timeout", 0, "fail when a wait for subscribers lasts `TIME`; 0 is never"),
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
	if s.Backlog = subscribers > 0 && keepsBacklog(c, urls); s.Backlog {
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
	if err = waitFor(subscribers); err != nil {
		return errors.Join(command.Cause(ctx, err), pub.Close())
	}
	go func() {
		for range left {
			if err := waitFor(1); err != nil {
				stop(err)
				return
			}
		}
	}()
	select {
	case err = <-command.Background(func() error { return feed.publish(ctx, pub) }):
	case <-ctx.Done():
	}
	if ctx.Err() != nil && c.Err() == nil { // timed out, so don't wait once more
		return errors.Join(context.Cause(ctx), pub.Shutdown(ctx))
	}
	err = command.Cause(ctx, err)
	lingering, cancel := command.Linger(ctx, socket.Of(pub))
	defer cancel()
	return errors.Join(err, waitTaken(lingering, pub, ending{gap: err != nil, live: subscribers == 0}), closePublisher(lingering, pub))
}

// A feed is what the server publishes.
type feed struct {
	settings
	topic    string
	hasTopic bool
	payload  []byte // nil for stdin
	count    int
	pause    func(context.Context) error
}

func readFeed(c *cli.Context, s settings) (f feed, err error) {
	f = feed{settings: s, topic: c.String("topic"), hasTopic: c.IsSet("topic"), count: c.Int("count")}
	if interval := c.Duration("interval"); interval > 0 {
		f.pause = func(ctx context.Context) error { return await.Pause(ctx, interval) }
	}
	switch {
	case c.IsSet("data") && c.IsSet("file"):
		return f, command.Usagef("give --data or --file, not both")
	case c.IsSet("data"):
		f.payload = append([]byte{}, c.String("data")...)
		if topic, _ := s.format.Split(f.payload); len(topic) > 0 && !f.hasTopic {
			command.Notef("all of --data is the payload; give its topic with --topic")
		}
	case c.IsSet("file"):
		if f.payload, err = readUpTo(c.String("file"), s.MaxSize+1); err != nil {
			return f, fmt.Errorf("--file: %w", err)
		}
	}
	prefix, err := s.format.Prefix(f.topic, f.payload)
	if err != nil {
		return f, command.Usagef("--topic: %w", err)
	}
	if prefix.Len()+len(f.payload) > s.MaxSize {
		return f, fmt.Errorf("%w: the limit is %d bytes (see --max-size)", pubsub.ErrTooLarge, s.MaxSize)
	}
	return f, nil
}

func readUpTo(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(limit)))
}

var errEnough = errors.New("enough messages")

func (f feed) publish(ctx context.Context, pub *pubsub.Publisher) (err error) {
	sent := 0
	send := func(topic string, payload []byte) error {
		if sent > 0 && f.pause != nil {
			if err := f.pause(ctx); err != nil {
				return err
			}
		}
		if err := pub.Publish(ctx, topic, payload); err != nil {
			return err
		}
		if sent++; sent == f.count || f.count == 0 && f.payload != nil {
			return errEnough
		}
		return nil
	}
	var topics intern.Strings
	for f.payload != nil && err == nil {
		err = send(f.topic, f.payload)
	}
	if f.payload == nil {
		err = textio.EachLine(os.Stdin, f.MaxSize, func(line []byte) error {
			if f.hasTopic {
				return send(f.topic, line)
			}
			if len(line) == 0 || line[0] <= ' ' && len(bytes.Trim(line, " \t")) == 0 {
				return nil
			}
			topic, payload := f.format.Split(line)
			return send(topics.Of(topic), payload)
		})
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}
