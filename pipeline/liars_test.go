package pipeline_test

import (
	"io"
	"slices"
	"testing"

	"go.nanomsg.org/mangos/v3"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

func TestAWorkerThatBreaksTheRulesLosesItsJobs(t *testing.T) {
	t.Parallel()
	for name, lie := range map[string][]byte{
		"an empty message":    Frame(""),
		"an unknown kind":     Frame("?\x00\x00"),
		"half a report":       Frame("w\x05\x00\x01"),
		"an endless number":   Frame("w\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"),
		"a skip":              Control('K', 5, 0, 1, 0),
		"an unasked stop":     Control('T', 0, 0),
		"a receipt for more":  Control('R', 99, 99, 0, 1<<20, 0, 0, 0),
		"an end with no word": Control('E', 0),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg, done := config(t), new(tally)
			cfg.Attempts = 1
			p := producer(t, cfg, URL(t, "tcp"))
			liar := Connect(t, p.Addr())
			Write(t, liar, Introduction(mangos.ProtoPull, 1))
			OK(t, p.WaitWorkers(Context(t), 1))
			const untilCredit = 8 + (8 + 4*8 + 32) + (8 + 8*8) + (8 + 7*8) // a greeting, H, J and R
			_, err := io.CopyN(io.Discard, liar, untilCredit)
			OK(t, err)
			Write(t, liar, slices.Concat(Control('R', 0, 0, 0, 1<<20, 0, 0, 0), Control('S', 0, 0, 0, 0, 0), Frame("w\x05\x00")))
			send(t, p, 0, 20)
			Eventually(t, "it holds five", func() bool { return p.Stats().Peers[0].Lag == 5 })
			Write(t, liar, lie)
			worker(t, cfg, p.Addr(), done.do)
			Eventually(t, "they are done elsewhere", func() bool { return p.Stats().Sent == 20 })
			OK(t, liar.Close())
			OK(t, p.Close())
			done.once(t, 20)
		})
	}
}
