package track

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mangrove-sp/mangrove/internal/await"
	"github.com/mangrove-sp/mangrove/internal/conduit"
	"github.com/mangrove-sp/mangrove/internal/filter"
	"github.com/mangrove-sp/mangrove/internal/inbox"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

func holdUp() { time.Sleep(10 * receiptDelay) }

// heldUp is a link whose messages are slow to get from it to the inbox.
type heldUp struct{ wire.Source }

func (h heldUp) Read() (wire.Run, error) {
	run, err := h.Source.Read()
	if err == nil {
		holdUp()
	}
	return run, err
}

// A link within the process has no heartbeat that would make up for a receipt.
func TestAReceiptComesAlthoughTheReaderIsHeldUp(t *testing.T) {
	errGap := errors.New("a gap")
	for _, c := range []struct {
		name string
		send func(wire.Stream) error
		want error
	}{
		{"at a message", func(s wire.Stream) error {
			run := wire.NewRun(100)
			defer run.Buf.Release()
			run.Add(wire.Prefix{}, []byte("m"))
			return s.Write(run)
		}, nil},
		{"at a skip", newFrame(kindSkip, 1).writeTo, errGap},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ours, sender := conduit.New(1000, 1000)
				defer sender.Close(nil)
				in := inbox.New(inbox.Config[int]{Format: filter.Format{Raw: true}})
				in.Edit(func(set *filter.Set) { set.Add(filter.Pattern{Prefix: true}) })
				l := &Link[int]{
					Stream: ours, Bell: await.NewBell(), Source: in.Add(0, "", 1<<20), Account: new(Account),
					Gap: func(int64, error) error { holdUp(); return errGap },
				}
				l.Agreement.Patience = time.Minute
				l.Connect()
				l.Source.Connect(heldUp{l})
				go l.Run() //nolint:errcheck // the test breaks the link
				var taken atomic.Int64
				go func() {
					for run, err := sender.Read(); err == nil; run, err = sender.Read() {
						if f, _ := parse(run); f.kind == kindReceipt {
							taken.Store(f.receipt().Taken)
						}
						run.Buf.Release()
					}
				}()
				synctest.Wait() // for credit
				if err := errors.Join(newFrame(kindStart).writeTo(sender), c.send(sender)); err != nil {
					t.Fatal(err)
				}
				synctest.Wait() // or else Recv might read the link itself
				hand := in.Open()
				if _, _, _, _, err := hand.Recv(t.Context()); !errors.Is(err, c.want) {
					t.Fatalf("got %v, want %v", err, c.want)
				}
				hand.Close(true)
				if time.Sleep(time.Minute); taken.Load() != 1 {
					t.Errorf("the sender knows of %d as taken, want 1", taken.Load())
				}
			})
		})
	}
}
