// Soak keeps a publisher busy with subscribers that come and go, and fails if a
// message is missing or if its memory or descriptors grow. It needs Linux.
//
//	go run ./soak [-store]
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/spawn"
	"github.com/mangrove-sp/mangrove/internal/testkit/procstat"
	"github.com/mangrove-sp/mangrove/pubsub"
)

var (
	length      = flag.Duration("time", 5*time.Minute, "how long to run")
	subscribers = flag.Int("subscribers", 1000, "how many are connected at a time")
	stored      = flag.Bool("store", false, "publish through a store, to subscribers with names that stay away a while")
	crowdOf     = flag.String("crowd", "", "be the process of subscribers, for this `URL`")

	// One link that breaks fills ResumeBytes, which at its default would read as growth.
	config = pubsub.Config{ResumeBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler)}
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	run := publisher
	if *crowdOf != "" {
		run = crowd
	}
	if err := run(); err != nil {
		log.Fatal("soak: ", err)
	}
}

// A sample is a process's use of memory and descriptors.
type sample struct{ ResidentMiB, LiveKiB, Descriptors, Goroutines int }

const samples = 20

// watch samples this process, and compares the second quarter of the run with the last.
func watch(ctx context.Context, name string, progress func() string) error {
	var all []sample
	for start, ticker := time.Now(), time.Tick(*length/samples); len(all) < samples; {
		select {
		case <-ticker:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		// Resident memory includes pooled buffers, whose number follows the
		// machine's load. Two collections empty the pools and leave what is held.
		resident := procstat.Memory(os.Getpid())
		var m runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&m)
		s := sample{resident >> 20, int(m.HeapAlloc >> 10), procstat.Descriptors(os.Getpid()), runtime.NumGoroutine()}
		all = append(all, s)
		fmt.Printf("%6v %-11s %+v %s\n", time.Since(start).Round(time.Second), name, s, progress())
	}
	var err error
	for what, of := range map[string]func(sample) int{
		"live heap": func(s sample) int { return s.LiveKiB }, "descriptors": func(s sample) int { return s.Descriptors },
		"goroutines": func(s sample) int { return s.Goroutines },
	} {
		byIt := func(a, b sample) int { return of(a) - of(b) }
		early, late := of(slices.MaxFunc(all[samples/4:samples/2], byIt)), of(slices.MinFunc(all[samples*3/4:], byIt))
		if late > early*11/10 {
			err = errors.Join(err, fmt.Errorf("the %s's %s grew from %d to %d", name, what, early, late))
		}
	}
	return err
}

func publisher() error {
	config := config
	if *stored {
		dir, err := os.MkdirTemp("", "soak")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		config.Store, config.StoreBytes = dir, 32<<20 // the run fills it several times
	}
	pub, err := config.NewPublisher(context.Background(), "tcp://127.0.0.1:0")
	if err != nil {
		return err
	}
	children, ctx := spawn.NewGroup[struct{}](context.Background(), os.Stdout, os.Stderr)
	defer children.Stop()
	if err := children.Start("the crowd", append(os.Args[1:], "-crowd", pub.Addr())...); err != nil {
		return err
	}
	go func() {
		payload := make([]byte, 200)
		for n, ticker := uint64(0), time.Tick(50*time.Millisecond); ctx.Err() == nil; n++ {
			if n%100 == 0 {
				<-ticker
			}
			binary.BigEndian.PutUint64(payload, n)
			_ = pub.Publish(ctx, "t", payload) // a refused message is a hole, which the crowd reports
		}
	}()
	err = watch(ctx, "publisher", func() string {
		s := pub.Stats()
		return fmt.Sprintf("peers %d, left %d, sent %d", len(s.Peers), s.Left, s.Sent)
	})
	_, failed := children.Wait()
	if err = errors.Join(err, failed, pub.Close()); err == nil {
		fmt.Println("flat, and nothing was missing")
	}
	return err
}

func crowd() error {
	spawn.Adopt()
	ctx, stop := context.WithCancel(context.Background())
	g, ctx := errgroup.WithContext(ctx)
	var received atomic.Int64
	for i := range *subscribers {
		g.Go(func() (err error) {
			v := visitor{received: &received}
			if *stored && i%2 == 0 {
				v.name = fmt.Sprint("visitor-", i)
			}
			for err == nil && ctx.Err() == nil {
				err = v.visit(ctx)
			}
			return err
		})
	}
	err := watch(ctx, "subscribers", func() string { return fmt.Sprint("checked ", received.Load()) })
	if stop(); received.Load() == 0 {
		err = errors.Join(err, errors.New("nothing arrived"))
	}
	return errors.Join(err, g.Wait())
}

// A visitor with a name goes on where it has stopped, and so reads from the store.
type visitor struct {
	name     string
	next     uint64
	received *atomic.Int64
}

// visit subscribes for up to ten seconds, and checks the numbering.
func (v *visitor) visit(ctx context.Context) error {
	if v.name == "" {
		v.next = 0
	} else if await.Pause(ctx, rand.N(5*time.Second)) != nil {
		return nil // the run is over
	}
	config := config
	config.Name, config.FilterAtSource = v.name, rand.N(2) == 0
	sub, err := config.NewSubscriber(context.WithoutCancel(ctx), *crowdOf, "t", fmt.Sprint("unused.*.", rand.Int()))
	if err != nil {
		return err
	}
	defer sub.Close()
	ctx, cancel := context.WithTimeout(ctx, rand.N(10*time.Second))
	defer cancel()
	err = sub.Scan(ctx, func(_, payload []byte) error {
		n := binary.BigEndian.Uint64(payload)
		if v.next != 0 && n != v.next {
			return fmt.Errorf("got message %d instead of %d", n, v.next)
		}
		v.next = n + 1
		v.received.Add(1)
		return nil
	})
	if errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}
