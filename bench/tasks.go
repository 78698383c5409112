package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.nanomsg.org/mangos/v3"
	"golang.org/x/sync/errgroup"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/pipeline"
	"github.com/mangrove-sp/mangrove/reqrep"
	"github.com/mangrove-sp/mangrove/transport"
)

func taskRows() []row {
	jobs := func(name, title string, size int, factor float64) row {
		j := work("jobs", "tcp", size, 1)
		return rate(name, title, j.ours("Serve"), j.peers("libzmq", "NATS", "mangos"), atLeast("Serve", factor, "libzmq"))
	}
	calls := func(name, title string, size, callers int) row {
		j := work("calls", "tcp", size, 1)
		j.Callers = callers
		r := rate(name, title, j.ours("Call"), j.peers("libzmq", "NATS", "mangos"))
		r.metrics = []string{"rate", "p50", "p99"}
		for i := range r.contenders {
			if c := &r.contenders[i]; callers == 1 || c.name == "mangos" {
				c.job.Queue, c.tunings = 128, nil // queues play no part here
			}
		}
		return r
	}
	one, many := calls("call", "One caller, 64 B", 64, 1), calls("calls", "64 callers, 64 B", 64, 64)
	one.metrics, one.targets = []string{"p50", "p99", "cpu%"}, []target{{"Call", "libzmq", "p50", 0.5}}
	many.targets = []target{atLeast("Call", 3, "NATS")}
	return []row{
		jobs("jobs", "Jobs of 64 B. Only Mangrove confirms them", 64, 1), jobs("jobs-1KiB", "Jobs of 1 KiB", 1<<10, 0), jobs("jobs-64KiB", "Jobs of 64 KiB", 64<<10, 0),
		one, many, calls("calls-64KiB", "8 callers, 64 KiB", 64<<10, 8), calls("calls1000", "1,000 callers, 300 B", 300, 1000),
	}
}

// openPipeline ends with the producer's Close, which fails unless every job is confirmed.
func openPipeline(j *job, link transport.Link, sending bool) (end, error) {
	cfg := pipeline.Config{Link: link}
	if sending {
		p, err := cfg.NewProducer(ctx, j.URL)
		if err != nil {
			return end{}, err
		}
		return end{send: func(_ string, payload []byte) error { return p.Send(ctx, payload) }, flush: p.Close}, p.WaitWorkers(ctx, 1)
	}
	w, err := cfg.NewWorker(ctx, j.URL)
	return end{receive: func(c *checker) error {
		ctx, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		var count atomic.Int64
		seen := make([]bool, j.Count) // jobs run at once, so in any order
		_ = w.Serve(ctx, func(_ context.Context, job pipeline.Job) error {
			if n := binary.LittleEndian.Uint64(job.Payload); len(job.Payload) != j.Size || seen[n] {
				stop(fmt.Errorf("job %d is damaged, or has come twice", n))
			} else {
				seen[n] = true
			}
			if n := count.Add(1); n == 1 {
				c.first = time.Now()
			} else if n == int64(j.Count) {
				stop(errDone)
			}
			return nil
		})
		return context.Cause(ctx)
	}}, err
}

// A caller makes one call at a time.
type caller func(payload []byte) ([]byte, error)

func openReqRep(j *job, link transport.Link, serving bool) (end, error) {
	cfg := reqrep.Config{Link: link}
	if serving {
		s, err := cfg.NewServer(ctx, j.URL)
		if err == nil {
			go s.Serve(ctx, func(_ context.Context, r reqrep.Request) ([]byte, error) { return r.Payload, nil }) //nolint:errcheck // it never ends
		}
		return end{}, err
	}
	c, err := cfg.NewClient(ctx, j.URL)
	return end{newCaller: func() (caller, error) {
		return func(payload []byte) ([]byte, error) { return c.Call(ctx, payload) }, nil
	}}, err
}

// callOverMangos gives each caller, and as many goroutines of the server, a mangos context.
func callOverMangos(j *job, sock mangos.Socket, serving bool) (end, error) {
	for i := 0; serving && i < j.Callers; i++ {
		c, err := sock.OpenContext()
		if err != nil {
			return end{}, err
		}
		go func() {
			for m, err := c.RecvMsg(); err == nil && c.SendMsg(m) == nil; m, err = c.RecvMsg() {
				continue
			}
		}()
	}
	return end{newCaller: func() (caller, error) {
		c, err := sock.OpenContext()
		return func(payload []byte) ([]byte, error) {
			if err := c.Send(payload); err != nil {
				return nil, err
			}
			return c.Recv()
		}, err
	}}, nil
}

// timeCalls shares the calls among the callers, and checks that each gets its own back.
func timeCalls(j *job, ends []end) (result, error) {
	callers, micros := make([]caller, j.Callers), make([][]float64, j.Callers)
	for i := range callers {
		var err error
		if callers[i], err = ends[0].newCaller(); err != nil {
			return nil, err
		}
	}
	if err := await.Poll(ctx, func() bool { _, err := callers[0](j.payload()); return err == nil }); err != nil {
		return nil, err
	}
	var g errgroup.Group
	start, each := time.Now(), max(1, j.Count/j.Callers)
	for i, call := range callers {
		g.Go(func() error {
			payload, times := j.payload(), make([]float64, each)
			for n := range times {
				binary.LittleEndian.PutUint64(payload, uint64(i*each+n))
				began := time.Now()
				if reply, err := call(payload); err != nil || len(reply) != len(payload) || !bytes.Equal(reply[:8], payload[:8]) {
					return errors.Join(err, errors.New("a reply is missing or damaged"))
				}
				times[n] = float64(time.Since(began).Nanoseconds()) / 1e3
			}
			micros[i] = times
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)
	r := percentiles(slices.Concat(micros...))
	r["rate"] = float64(each*j.Callers) / elapsed.Seconds()
	return r, nil
}
