package main

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mangrove-sp/mangrove/internal/shm"
	"github.com/mangrove-sp/mangrove/internal/testkit/procstat"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// An end is one side of a link, in any library.
type end struct {
	send      func(topic string, payload []byte) error
	batch     func([]pubsub.Message) error // if set, it takes the place of send
	flush     func() error
	receive   func(*checker) error // until the checker returns an error
	recv      func() ([]byte, error)
	newCaller func() (caller, error)
	replays   bool // it has published already
}

// libs open an end. A sending end is returned once its subscribers are there.
var libs = map[string]func(j *job, sending bool) (end, error){
	"ours": openOurs, "mangos": openMangos, "installed": openMangos, "tcp": openTCP,
}

// child is the main function of a measuring process. A receiver prints "ready"
// when a sender may start, and each prints its result as a line of JSON.
func child(role, spec string) error {
	var j job
	if err := json.Unmarshal([]byte(spec), &j); err != nil {
		return err
	}
	if j.NoSharing {
		shm.MaxLinks.Store(0)
	}
	if j.Procs > 0 {
		runtime.GOMAXPROCS(j.Procs)
	}
	if dir := os.Getenv("BENCH_PROFILE"); dir != "" {
		f, err := os.Create(fmt.Sprintf("%s/%s-%s-%s.prof", dir, j.Lib, j.API, role))
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	run := map[string]func(*job) (result, error){"send": sendAll, "receive": receiveAll, "solo": solos[j.Lib]}[role]
	r, err := run(&j)
	if err != nil {
		return err
	}
	r["MiB"] = float64(procstat.PeakMemory(os.Getpid())) / (1 << 20)
	return json.NewEncoder(os.Stdout).Encode(r)
}

// spend measures the allocations and the CPU time from now until it is called.
func spend(messages int) func(result) result {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start, used := time.Now(), cpuTime()
	return func(r result) result {
		r["cpu%"] = 100 * (cpuTime() - used).Seconds() / time.Since(start).Seconds()
		runtime.ReadMemStats(&after)
		r["allocs"] = float64(after.Mallocs-before.Mallocs) / float64(messages)
		return r
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it can't fail with these arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func sendAll(j *job) (result, error) {
	e, err := libs[j.Lib](j, true)
	if err != nil {
		return nil, err
	}
	spent := spend(j.Count)
	var g errgroup.Group
	for lane := range max(j.Publishers, 1) {
		g.Go(func() error {
			switch j.Kind {
			case "rtt":
				return echo(j, e)
			case "calls": // the end serves by itself
				_, err := io.Copy(io.Discard, os.Stdin)
				return err
			}
			return e.publish(j, lane)
		})
	}
	if err = g.Wait(); err == nil && e.flush != nil {
		err = e.flush()
	}
	if err != nil {
		return nil, err
	}
	r := spent(result{})
	_, err = io.Copy(io.Discard, os.Stdin) // some libraries can't tell when they have delivered
	return r, err
}

func (e end) publish(j *job, lane int) error {
	if e.replays {
		return nil
	} else if e.batch != nil {
		return j.publishBatches(e.batch)
	}
	return j.publish(lane, e.send)
}

func echo(j *job, e end) error {
	for range j.Count {
		payload, err := e.recv()
		if err == nil {
			err = e.send("", payload)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type node struct {
	next *node
	_    [120]byte
}

func receiveAll(j *job) (result, error) {
	var ballast *node // full of pointers, so that the collector has to walk it
	for range j.Ballast / 128 {
		ballast = &node{next: ballast}
	}
	defer runtime.KeepAlive(ballast)
	ends := make([]end, j.Subscribers)
	for i := range ends {
		var err error
		if ends[i], err = libs[j.Lib](j, false); err != nil {
			return nil, err
		}
	}
	fmt.Println("ready")
	spent, measure := spend(j.Count*len(ends)), drain
	switch j.Kind {
	case "rtt":
		measure = timeRoundTrips
	case "calls":
		measure = timeCalls
	}
	r, err := measure(j, ends)
	if err != nil {
		return nil, err
	}
	return spent(r), nil
}

// drain times from the first message to arrive anywhere until the last.
func drain(j *job, ends []end) (result, error) {
	var g errgroup.Group
	checkers, sizes := make([]*checker, len(ends)), j.sizes()
	for i, e := range ends {
		if checkers[i] = newChecker(j, sizes); j.Replay {
			first, count := j.stretch(i)
			checkers[i].next[0], checkers[i].left = uint64(first), count
		} else if j.Selective {
			checkers[i].next[0], checkers[i].step = uint64(i), uint64(len(ends))
		}
		g.Go(func() error {
			if err := e.receiveAll(checkers[i]); !errors.Is(err, errDone) {
				return fmt.Errorf("with %d messages to go: %w", checkers[i].left, err)
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	var longest time.Duration
	for _, c := range checkers {
		longest = max(longest, time.Since(c.first))
	}
	r := result{}
	if j.Interval > 0 {
		r = percentiles(checkers[0].delays)
	}
	r["rate"] = float64(j.Count*len(ends)-1) / longest.Seconds()
	return r, nil
}

func (e end) receiveAll(c *checker) error {
	if e.receive != nil {
		return e.receive(c)
	}
	for {
		payload, err := e.recv()
		if err == nil {
			err = c.check(payload)
		}
		if err != nil {
			return err
		}
	}
}

func timeRoundTrips(j *job, ends []end) (result, error) {
	e := ends[0]
	c, payload, micros := newChecker(j, j.sizes()), make([]byte, j.Size), make([]float64, j.Count)
	for i := range micros {
		binary.LittleEndian.PutUint64(payload, uint64(i))
		start := time.Now()
		if err := e.send("", payload); err != nil {
			return nil, err
		}
		reply, err := e.recv()
		if err == nil {
			err = c.check(reply)
		}
		if err != nil && !errors.Is(err, errDone) {
			return nil, err
		}
		micros[i] = float64(time.Since(start).Nanoseconds()) / 1e3
	}
	return percentiles(micros), nil
}
