//go:build unix

package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.nanomsg.org/mangos/v3"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/pki"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/pubsub"
)

func TestAStoppedSubscriberBesideAHealthyOne(t *testing.T) {
	Both(t, []string{"tcp", "tls+tcp", "ipc"}, func(t *testing.T, url string) {
		const count = 12_000
		var err error
		cfg := pubsub.Config{Link: LinkFor(t)}
		cfg.TLS, err = pki.Load(bin)
		OK(t, err)
		cfg.StallTimeout, cfg.ResumeBytes = ample, 2<<20
		pub, err := cfg.NewPublisher(Context(t), url)
		OK(t, err)
		defer pub.Close()
		healthy, stopped := start(t, "pubsubdemo client --url %s --until-close", url), start(t, "pubsubdemo client --url %s --until-close", url)
		topic := strings.Repeat("t", 1000)
		OK(t, errors.Join(pub.WaitSubscribers(Context(t), 2), pub.Publish(Context(t), topic, []byte("0"))))
		stopped.Out.Await(t, "|0")
		Freeze(t, stopped.Process)
		for n, ctx := 1, Context(t); n < count; n++ {
			OK(t, pub.Publish(ctx, topic, fmt.Append(nil, n)))
			if waiting := pub.Stats().WaitingBytes; waiting > 8<<20 {
				t.Fatalf("the publisher holds %d bytes", waiting)
			}
		}
		if err := pub.Close(); !errors.Is(err, pubsub.ErrLost) || pub.Stats().CutOff != 1 {
			t.Errorf("Close: %v; stats %+v", err, pub.Stats())
		}
		healthy.Exits(t, 0)
		sameLines(t, &healthy.Out, numbered(count, topic))
		Thaw(t, stopped.Process)
		stopped.Exits(t, 1)
		Mentions(t, &stopped.Err, "messages may be missing")
		sameLines(t, &stopped.Out, numbered(strings.Count(stopped.Out.String(), "\n"), topic))
	})
}

func TestAClientThatLeavesDoesNotHurryTheServersClose(t *testing.T) {
	t.Parallel()
	url := URL(t, "tcp")
	r, w := pipe(t)
	server := startWith(t, r, nil, "pubsubdemo server --url %s --wait-subscribers 2", url)
	late, quick := start(t, "pubsubdemo client --url %s --until-close --verbose", url), start(t, "pubsubdemo client --url %s --until-close", url)
	late.Err.Await(t, "connected")
	Freeze(t, late.Process)
	OK(t, w.Close())
	quick.Exits(t, 0)
	time.Sleep(500 * time.Millisecond) // several times what a hurried close takes
	if server.Process.Signal(syscall.Signal(0)) != nil {
		t.Error("the server has left before a client had the end of its stream")
	}
	Thaw(t, late.Process)
	late.Exits(t, 0)
	server.Exits(t, 0)
}

func TestAKilledPublisherIsAGap(t *testing.T) {
	Both(t, []string{"tcp", "tls+tcp", "ws", "wss"}, func(t *testing.T, url string) {
		r, w := pipe(t)
		server := startWith(t, r, nil, "pubsubdemo server --url %s --plain=%v", url, IsPlain(t))
		client := start(t, "pubsubdemo client --url %s --until-close", url)
		Write(t, w, []byte("t|all is delivered\n"))
		client.Out.Await(t, "delivered")
		server.Kill()
		client.Exits(t, 1)
		Mentions(t, &client.Err, "messages may be missing", map[bool]string{true: "reset", false: "no link for 10s"}[IsPlain(t)])
	})
}

func TestPublishersKilledInFullFlow(t *testing.T) {
	Each(t, []string{"tcp", "ipc", "wss"}, func(t *testing.T, url string) {
		config, err := pki.Load(bin)
		OK(t, err)
		sub, err := pubsub.Config{TLS: config, Logger: Link().Logger}.NewSubscriber(Context(t), url)
		OK(t, err)
		defer sub.Close()
		var server *Process
		life, next := 0, 0
		restart := func() {
			server = startWith(t, strings.NewReader(numbered(300_000, fmt.Sprint(life+1))), nil, "pubsubdemo server --url %s", url)
		}
		restart()
		for m, err := range sub.Messages(Context(t)) {
			if errors.Is(err, pubsub.ErrGap) {
				continue
			}
			if OK(t, err); m.Topic == strconv.Itoa(life+1) {
				life, next = life+1, 0
			}
			if m.Topic != strconv.Itoa(life) || string(m.Payload) != strconv.Itoa(next) {
				t.Fatalf("got %s|%s, want %d|%d", m.Topic, m.Payload, life, next)
			}
			if next++; next == 1000*life && life == 4 {
				return
			} else if next == 1000*life {
				server.Kill()
				restart()
			}
		}
	})
}

func cpuTicks(t *testing.T, pid int) int {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	OK(t, err)
	fields := strings.Fields(string(stat))
	user, _ := strconv.Atoi(fields[13])
	system, _ := strconv.Atoi(fields[14])
	return user + system
}

func TestRunningOutOfDescriptors(t *testing.T) {
	t.Parallel()
	NeedLinux(t)
	url := URL(t, "tcp")
	r, w := pipe(t)
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -n 30 && exec "$0" server --url "$1" --retain`, filepath.Join(bin, "pubsubdemo"), url)
	cmd.Stdin = r
	server := Start(t, cmd)
	server.Err.Await(t, "listening")
	Write(t, w, []byte("t|alive\n"))
	var crowd []net.Conn
	for hello := wire.Greet(mangos.ProtoSub); len(crowd) < 60; {
		crowd = append(crowd, Connect(t, url))
		Write(t, crowd[len(crowd)-1], hello[:])
	}
	server.Err.Await(t, "too many open files")
	before := cpuTicks(t, server.Process.Pid)
	time.Sleep(time.Second) // the span over which a spin would show
	if used := cpuTicks(t, server.Process.Pid) - before; used > 20 {
		t.Errorf("the listener used %d%% of a core", used)
	}
	for _, c := range crowd {
		OK(t, c.Close())
	}
	for range 60 { // silent ones make way
		Connect(t, url)
	}
	client := start(t, "pubsubdemo client --url %s --count 1 --timeout 8s", url)
	client.Exits(t, 0)
	sameLines(t, &client.Out, "t|alive\n")
	matches(t, &server.Err, "too many open files", 1)
}
