package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/command"
	"github.com/mangrove-sp/mangrove/pair"
)

const (
	chunkSize   = 256 << 10
	pair1Header = 4
)

var errCutShort = errors.New("the transfer was cut short: the peer left before its end")

// stream copies bytes both ways. An empty message marks the end of each direction.
func (n *node) stream(ctx context.Context) error {
	if command.IsTerminal(os.Stderr) && !command.Quiet() {
		defer n.showProgress(ctx)()
	}
	var atEnd atomic.Bool // stdin is exhausted
	sending := command.Background(func() error { return n.sendStream(ctx, &atEnd) })

	// Receiving goes on after the mark, to notice a peer that leaves too soon.
	marked := make(chan struct{})
	hasMark := false
	listening, stopReceiving := context.WithCancel(ctx)
	defer stopReceiving()
	receiving := command.Background(func() error {
		return n.tickets.Scan(listening, func(_ *pair.Peer, _, chunk []byte) (int64, error) {
			if hasMark {
				return math.MaxInt64, errors.New("the peer sent data after its end mark; does it use --stream too?")
			} else if hasMark = len(chunk) == 0; hasMark {
				close(marked)
			}
			return n.out.Add(chunk)
		}, nil)
	})

	for awaitMark := marked; sending != nil || awaitMark != nil; {
		var err error
		select {
		case err = <-sending:
			sending = nil
		case <-awaitMark:
			awaitMark = nil
		case err = <-receiving:
			if receiving = nil; err == nil && (!hasMark || !atEnd.Load()) {
				err = errCutShort
			}
		}
		if ctx.Err() != nil {
			stats := n.sock.Stats()
			return fmt.Errorf("the transfer was cut short with %d bytes sent and %d received: %w", stats.SentBytes, stats.ReceivedBytes, context.Cause(ctx))
		}
		if err != nil {
			return err
		}
	}
	if stopReceiving(); receiving != nil {
		return ignoreCancel(<-receiving) // the end mark has its ticket by then
	}
	return nil
}

func (n *node) sendStream(ctx context.Context, atEnd *atomic.Bool) error {
	chunk := make([]byte, max(1, min(chunkSize, n.maxSize-pair1Header)))
	for more := !command.IsTerminal(os.Stdin); more; {
		size, err := os.Stdin.Read(chunk)
		if more = err == nil; !more && !errors.Is(err, io.EOF) {
			return err
		}
		if size > 0 {
			if err := n.sock.Send(ctx, chunk[:size]); err != nil {
				return fmt.Errorf("the transfer was cut short: %w", err)
			}
		}
	}
	atEnd.Store(true)
	if err := n.sock.Send(ctx, nil); err != nil {
		return fmt.Errorf("the transfer was cut short: %w", err)
	}
	return n.sock.WaitTaken(ctx)
}

// showProgress keeps one line of stderr up to date until stop is called.
func (n *node) showProgress(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	start := time.Now()
	var shown sync.WaitGroup
	shown.Go(func() {
		for running := true; running; {
			running = await.Pause(ctx, 200*time.Millisecond) == nil
			stats := n.sock.Stats()
			rate := float64(stats.SentBytes+stats.ReceivedBytes) / time.Since(start).Seconds()
			fmt.Fprintf(os.Stderr, "\rsent %s, received %s, %s/s\x1b[K",
				humanize.IBytes(uint64(stats.SentBytes)), humanize.IBytes(uint64(stats.ReceivedBytes)), humanize.IBytes(uint64(rate)))
		}
		fmt.Fprintln(os.Stderr)
	})
	return func() {
		cancel()
		shown.Wait()
	}
}
