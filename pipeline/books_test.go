package pipeline_test

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
	"weak"

	"go.nanomsg.org/mangos/v3"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/wire"
	"github.com/mangrove-sp/mangrove/pipeline"
)

func TestJobsThatWaitForAnotherAttemptHaveTheirOwnBound(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.Attempts, cfg.SendBuffer, cfg.ResumeBytes = 1000, 1000, 3000
	p := producer(t, cfg, URL(t, "tcp"))
	failOnce := func(n int) {
		running, fail := make(chan struct{}), make(chan struct{})
		tell := sync.OnceFunc(func() { close(running) })
		w, _ := worker(t, cfg, p.Addr(), func(_ context.Context, job pipeline.Job) error {
			if number(job) == n {
				tell()
				<-fail
			}
			return errBoom
		})
		OK(t, p.Send(Context(t), Payload(n, 2000)))
		<-running
		// A job that this worker got again and gave back would be in the send buffer.
		closed := Go(t, w.Close)
		Eventually(t, "it is closing", func() bool { return isClosing(w) })
		close(fail)
		closed()
	}
	failOnce(0)
	send(t, p, 1, 2) // with no worker, and twice the send buffer waiting
	failOnce(2)
	// The last report may still be on its way, and until then there is room.
	Eventually(t, "Send waits", func() bool {
		return errors.Is(p.Send(Within(t, 50*time.Millisecond), nil), context.DeadlineExceeded)
	})
	if waiting := p.Stats().Waiting; waiting > 10 {
		t.Errorf("%d jobs wait, which is the bound of the send buffer", waiting)
	}
}

func TestAJobWaitsUntilOnFailedHasHadIt(t *testing.T) {
	t.Parallel()
	cfg, seen := config(t), make(chan pipeline.Stats, 1)
	var p *pipeline.Producer
	cfg.Attempts, cfg.OnFailed = 1, func(pipeline.Job, error) { seen <- p.Stats() }
	p = producer(t, cfg, URL(t, "tcp"))
	worker(t, cfg, p.Addr(), func(context.Context, pipeline.Job) error { return errBoom })
	send(t, p, 0, 1)
	OK(t, p.Close())
	if during, after := <-seen, p.Stats(); during.Waiting != 1 || after.Waiting != 0 || after.Lost != 1 {
		t.Errorf("in OnFailed %+v, and then %+v", during.Traffic, after.Traffic)
	}
}

func TestAWorkerThatClosesInItsHandshakeRunsAPlainProducersJob(t *testing.T) {
	t.Parallel()
	ln, err := new(net.ListenConfig).Listen(Context(t), "tcp", "127.0.0.1:0")
	OK(t, err)
	defer ln.Close()
	cfg, done := config(t), new(tally)
	cfg.PlainSP = true
	w, err := cfg.NewWorker(Context(t), "tcp://"+ln.Addr().String())
	OK(t, err)
	served := make(chan error, 2)
	for range 2 {
		go func() { served <- w.Serve(Context(t), done.do) }()
	}
	Mentions(t, <-served, "running already") // so the other one serves
	c, err := ln.Accept()
	OK(t, err)
	_, err = io.ReadFull(c, make([]byte, 8)) // a stock producer may send once it has this greeting
	OK(t, err)
	closed := Go(t, w.Close)
	time.Sleep(50 * time.Millisecond) // the greeting and the job are on their way
	greeting := wire.Greet(mangos.ProtoPush)
	Write(t, c, greeting[:], Frame(string(Payload(0, 24))))
	OK(t, c.Close())
	closed()
	OK(t, <-served)
	done.once(t, 1)
}

func TestAHurriedWorkerReportsAllThatAPlainProducerHasSent(t *testing.T) {
	t.Parallel()
	for name, first := range map[string][]int{"small jobs": nil, "behind a full queue": {16<<20 - 100, 16 << 20}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sizes := slices.Concat(first, slices.Repeat([]int{100}, 2000))
			cfg, failed := config(t), new(tally)
			cfg.PlainSP, cfg.Workers = true, 1
			p := producer(t, cfg, URL(t, "tcp"))
			cfg.OnFailed = failed.onFailed
			w, err := cfg.NewWorker(Context(t), p.Addr())
			OK(t, err)
			OK(t, p.WaitWorkers(Context(t), 1))
			for n, size := range sizes {
				OK(t, p.Send(Context(t), Payload(n, size)))
			}
			jobs := int64(len(sizes))
			Eventually(t, "they have reached its machine", func() bool { return p.Stats().Sent == jobs })
			if lost(t, w.Shutdown(Within(t, 0)), jobs); failed.count() != len(sizes) {
				t.Errorf("OnFailed has had %d", failed.count())
			}
		})
	}
}

func TestAnIdleProducerForgetsAWorkerThatHasLeft(t *testing.T) {
	t.Parallel()
	p := producer(t, config(t), URL(t, "tcp"))
	w, _ := worker(t, config(t), p.Addr(), new(tally).do)
	send(t, p, 0, 1)
	Eventually(t, "it has done a job", func() bool { return p.Stats().Sent == 1 })
	peer := weak.Make(p.Stats().Peers[0].Peer)
	OK(t, w.Close())
	worker(t, config(t), p.Addr(), new(tally).do) // the reader holds on to the last peer that it has heard
	Eventually(t, "it is collected", func() bool { runtime.GC(); return peer.Value() == nil })
}
