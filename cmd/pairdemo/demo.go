package main

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/internal/spawn"
	"github.com/mangrove-sp/mangrove/internal/textio"
	"github.com/mangrove-sp/mangrove/pair"
)

var demoConfig = pair.Config{Logger: command.Logger(), UntilClose: true}

// demo is the parent: it listens, and starts its peer.
func demo(c *cli.Context) error {
	sock, err := demoConfig.Listen(c.Context, "tcp://127.0.0.1:0")
	if err != nil {
		return err
	}
	command.Notef("listening on %s", sock.Addr())
	peer, ctx := spawn.NewGroup[struct{}](c.Context, os.Stdout, os.Stderr)
	defer peer.Stop()
	if err = peer.Start("node1", "demo-peer", sock.Addr()); err == nil {
		err = converse(ctx, "node0", sock)
	}
	if err == nil {
		_, err = peer.Wait()
	}
	return command.Cause(ctx, err)
}

func demoPeer(c *cli.Context) error {
	spawn.Adopt()
	sock, err := demoConfig.Dial(c.Context, c.Args().First())
	if err != nil {
		return err
	}
	return command.Cause(c.Context, converse(c.Context, "node1", sock))
}

// converse needs no wait for the peer: a pair keeps messages until it comes.
func converse(ctx context.Context, name string, sock *pair.Socket) error {
	const messages = 3
	for i := 1; i <= messages; i++ {
		text := fmt.Sprintf("message %d from %s", i, name)
		fmt.Printf("%s sent %s\n", name, text)
		if err := sock.Send(ctx, []byte(text)); err != nil {
			return err
		}
	}
	for range messages {
		text, err := sock.Recv(ctx)
		if err != nil {
			return fmt.Errorf("%s: receive: %w", name, err)
		}
		fmt.Printf("%s received %s\n", name, textio.Printable(string(text)))
	}
	return sock.Close()
}
