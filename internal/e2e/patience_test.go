//go:build unix

package e2e

import (
	"bufio"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// The commands' StallTimeout is ten seconds, so these readers are slow for longer.
func TestAReaderThatTakesTenMillisecondsALine(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"alone", "beside a fast one", "behind a relay"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			url, input, subscribers := URL(t, "tcp"), numbered(40_000, "t"), 1
			var others []*Process
			if setting != "alone" { // with enough input to starve the other
				input, subscribers = numbered(40_000, strings.Repeat(padding, 8)), 2
				others = append(others, startWith(t, nil, io.Discard, "pubsubdemo client --url %s --until-close", url))
			}
			others = append(others, startWith(t, strings.NewReader(input), nil, "pubsubdemo server --url %s --wait-subscribers %d", url, subscribers))
			if from := url; setting == "behind a relay" {
				url = URL(t, "tcp")
				start(t, "pubsubdemo forward --from %s --to %s", from, url)
			}
			r, w := pipe(t)
			client := startWith(t, nil, w, "pubsubdemo client --url %s --count 40000", url)
			OK(t, w.Close())
			var got Buffer
			lines := bufio.NewReader(r)
			for range 1300 {
				line, err := lines.ReadBytes('\n')
				OK(t, err)
				Write(t, &got, line)
				time.Sleep(10 * time.Millisecond)
			}
			_, err := io.Copy(&got, lines)
			OK(t, err)
			for _, p := range append(others, client) {
				p.Exits(t, 0)
			}
			sameLines(t, &got, input)
		})
	}
}

func TestAProxyClosesAnIdleWebSocket(t *testing.T) {
	t.Parallel()
	url := URL(t, "ws")
	proxy := NewProxy(t, url, 0)
	r, log := pipe(t)
	server := startWith(t, r, nil, "pubsubdemo server --url %s", url)
	client := start(t, "pubsubdemo client --url %s --until-close", proxy.URL)
	Write(t, log, []byte("t|before\n"))
	client.Out.Await(t, "before")
	proxy.HangUp()
	Write(t, log, []byte("t|after\n"))
	OK(t, log.Close())
	server.Exits(t, 0)
	client.Exits(t, 0)
	sameLines(t, &client.Out, "t|before\nt|after\n")
}

func TestAStoppedPublisherIsNoticedAndResumes(t *testing.T) {
	Each(t, []string{"tcp", "ipc"}, func(t *testing.T, url string) {
		r, log := pipe(t)
		server := startWith(t, r, nil, "pubsubdemo server --url %s", url)
		cfg := pubsub.Config{Link: Link()}
		cfg.StallTimeout = time.Second
		sub, err := cfg.NewSubscriber(Context(t), url)
		OK(t, err)
		defer sub.Close()
		next := func(want string) {
			t.Helper()
			if m, err := sub.Recv(Context(t)); err != nil || string(m.Payload) != want {
				t.Fatalf("got %+v, %v; want %s", m, err, want)
			}
		}
		Write(t, log, []byte("t|before\n"))
		next("before")
		Freeze(t, server.Process)
		if _, err = sub.Recv(Context(t)); !errors.Is(err, pubsub.ErrGap) || len(sub.Stats().Peers) != 0 {
			t.Fatalf("got %v; stats %+v", err, sub.Stats())
		}
		Mentions(t, err, "silent")
		Write(t, log, []byte("t|after\n"))
		Thaw(t, server.Process)
		next("after")
	})
}

func TestALoneStoppedClientIsWaitedFor(t *testing.T) {
	Each(t, []string{"tcp", "ipc"}, func(t *testing.T, url string) {
		input := numbered(50_000, padding)
		r, log := pipe(t)
		server := startWith(t, r, nil, "pubsubdemo server --url %s --verbose", url)
		client := start(t, "pubsubdemo client --url %s --until-close", url)
		server.Err.Await(t, "connected")
		Freeze(t, client.Process)
		Go(t, func() error { _, err := io.WriteString(log, input); return errors.Join(err, log.Close()) })
		server.Err.Await(t, "silent")
		Thaw(t, client.Process)
		server.Exits(t, 0)
		client.Exits(t, 0)
		sameLines(t, &client.Out, input)
	})
}

func TestAFullDiskIsNoDelivery(t *testing.T) {
	t.Parallel()
	NeedLinux(t)
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	OK(t, err)
	defer full.Close()
	const input = "t|one\nt|two\n"
	for _, flags := range []string{"--stream", ""} {
		url := URL(t, "tcp")
		receiver := startWith(t, nil, full, "pairdemo server --url %s %s", url, flags)
		startWith(t, strings.NewReader(input), nil, "pairdemo client --url %s %s", url, flags).Exits(t, 1)
		receiver.Exits(t, 1)
		Mentions(t, &receiver.Err, "no space left")
	}
	url := URL(t, "tcp")
	server := startWith(t, strings.NewReader(input), nil, "pubsubdemo server --url %s", url)
	startWith(t, nil, full, "pubsubdemo client --url %s --until-close", url).Exits(t, 1)
	client := start(t, "pubsubdemo client --url %s --until-close", url)
	server.Exits(t, 0)
	client.Exits(t, 0)
	sameLines(t, &client.Out, input)
}
