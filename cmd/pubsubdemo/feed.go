package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/socket"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// A feed is what the server publishes.
type feed struct {
	topic   string
	payload []byte // nil for the lines of stdin
	lines   lineFormat
	count   int
	pause   func(context.Context) error
}

func readFeed(c *cli.Context, s settings) (f feed, err error) {
	f = feed{topic: c.String("topic"), count: c.Int("count")}
	if interval := c.Duration("interval"); interval > 0 {
		f.pause = func(ctx context.Context) error { return await.Pause(ctx, interval) }
	}
	if f.lines, err = newLineFormat(c, s); err != nil {
		return f, err
	}
	switch {
	case c.IsSet("data") && c.IsSet("file"):
		err = command.Usagef("give --data or --file, not both")
	case c.IsSet("data"):
		f.payload = append([]byte{}, c.String("data")...)
		if topic, _ := s.format.Split(f.payload); len(topic) > 0 && !c.IsSet("topic") {
			command.Notef("all of --data is the payload; give its topic with --topic")
		}
	case c.IsSet("file"):
		f.payload, err = command.ReadFile(c.Context, "file", c.String("file"), s.MaxSize+1)
	default:
		err = command.CheckStdin("the lines to publish")
	}
	if err != nil {
		return f, err
	}
	prefix, err := s.format.Prefix(f.topic, f.payload)
	if err != nil {
		return f, command.Usagef("--topic: %w", err)
	}
	if prefix.Len()+len(f.payload) > s.MaxSize {
		return f, textio.TooLarge(s.MaxSize)
	}
	return f, nil
}

// isFile reports whether the feed is the lines of a regular file.
func (f feed) isFile() bool { return f.payload == nil && command.StdinIsFile() }

// cause turns the error that has ended the feed into the server's failure, if it is one.
func (f feed) cause(ctx context.Context, err error) error {
	if f.payload != nil {
		return command.Cause(ctx, err)
	}
	return command.InputCause(ctx, err)
}

// shortfall says how far an input has come that did not get through whole. It goes
// before closing, which gives up the rest.
func (f feed) shortfall(ctx context.Context, pub *pubsub.Publisher) error {
	s := socket.Of(pub)
	if !f.isFile() || !s.Config().Backlog || s.Stored() {
		return nil
	}
	taken, _ := s.Taken(ctx, -1) // it doesn't wait
	return fmt.Errorf("only the first %s of the input file got through", messages(taken))
}

// run publishes until the input or ctx ends, and returns the server's failure, if that is
// one. What it has read from a pipe is still published, for as long as lingering lasts.
func (f feed) run(ctx, lingering context.Context, pub *pubsub.Publisher) error {
	if input, endsItself := command.Stdin(ctx); endsItself && f.payload == nil && f.pause == nil {
		defer context.AfterFunc(ctx, socket.Of(pub).Overfill)()
		err := f.publish(lingering, input, pub)
		return cmp.Or(command.Cause(ctx, ctx.Err()), command.UnsentCause(lingering, err))
	}
	publishing := command.Background(func() error { return f.publish(ctx, os.Stdin, pub) })
	select {
	case err := <-publishing:
		return f.cause(ctx, err)
	case <-ctx.Done():
		if f.isFile() { // reading it can't be stuck, and the error says how far it got
			return f.cause(ctx, <-publishing)
		}
		return nil
	}
}

var errEnough = errors.New("enough messages")

func (f feed) publish(ctx context.Context, input io.Reader, pub *pubsub.Publisher) (err error) {
	var batch []pubsub.Message
	flush := func() error {
		if len(batch) == 0 {
			return nil
		}
		defer func() { batch = batch[:0] }()
		return pub.PublishBatch(ctx, batch)
	}
	sent, out := 0, socket.Of(pub)
	send := func(topic string, payload []byte) error {
		if sent > 0 && f.pause != nil {
			if err := f.pause(ctx); err != nil {
				return err
			}
		}
		var err error
		if f.payload != nil || f.pause != nil {
			err = pub.Publish(ctx, topic, payload)
		} else if err = out.Check(topic, payload); err == nil { // so that a bad line spoils no others
			batch = append(batch, pubsub.Message{Topic: topic, Payload: payload})
		}
		if err != nil {
			return err
		}
		if sent++; sent == f.count || f.count == 0 && f.payload != nil {
			return errEnough
		}
		return nil
	}
	for f.payload != nil && err == nil {
		err = send(f.topic, f.payload)
	}
	if f.payload == nil {
		err = textio.GatherLines(input, f.lines.limit, f.lines.parser(send), flush)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}
