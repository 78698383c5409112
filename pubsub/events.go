package pubsub

import (
	"cmp"
	"sync"

	"github.com/mangrove-sp/mangrove/internal/address"
	"github.com/mangrove-sp/mangrove/internal/socket"
)

// engineEvents takes an engine's events to its socket, in order. It has its own
// goroutine, so that OnEvent can make a call that needs the engine, such as
// Subscribe. It is safe for concurrent use.
type engineEvents struct {
	endpoint string
	queue    chan Event
	stopped  chan struct{}
	// start is put off until the socket has reported the link itself.
	start   func()
	running sync.WaitGroup
}

func newEngineEvents(s *socket.Socket, url string) *engineEvents {
	v := &engineEvents{endpoint: cmp.Or(address.Redact(url), "engine"), queue: make(chan Event, 64), stopped: make(chan struct{})}
	v.start = sync.OnceFunc(func() {
		v.running.Go(func() {
			for {
				select {
				case e := <-v.queue:
					s.ReportEngine(v.endpoint, e)
				case <-v.stopped:
					if len(v.queue) == 0 {
						return
					}
				}
			}
		})
	})
	return v
}

func (v *engineEvents) add(e Event) {
	if len(v.queue) >= cap(v.queue)/2 {
		v.start() // the engine may still be opening
		if e.Kind == Failed {
			return // OnEvent may be waiting for the next attempt to succeed
		}
	}
	select {
	case v.queue <- e:
	case <-v.stopped:
	}
}

// stop returns once every event is reported.
func (v *engineEvents) stop() {
	v.start()
	close(v.stopped)
	v.running.Wait()
}
