package outbox_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/mangrove-sp/mangrove/internal/outbox"
	"github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/wire"
)

// A plain peer that took a long time over its last step may take as long over this one.
func TestAPlainPeerThatWasSlowIsNotStarvedAtOnce(t *testing.T) {
	for later, cutOffs := range map[time.Duration]int64{15 * time.Second: 0, time.Minute: 1} {
		synctest.Test(t, func(t *testing.T) {
			o := outbox.New(outbox.Config{Limit: 10_000, MaxSize: 1000, Stall: 10 * time.Second})
			for _, stuck := range []time.Duration{15 * time.Second, 15*time.Second + later} {
				p := attach(o, 0)
				defer p.Close(nil)
				defer time.AfterFunc(stuck, func() { p.with(func() { p.credit = -1 }) }).Stop()
			}
			for n := range 100 {
				testkit.OK(t, o.Append(t.Context(), wire.Prefix{}, testkit.Payload(n, 1000)))
			}
			if got := o.Totals().CutOff; got != cutOffs {
				t.Errorf("with a peer that follows %v later, %d are cut off, want %d", later, got, cutOffs)
			}
		})
	}
}
