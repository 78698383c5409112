package store_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

// A slow disk takes longer over the values than the store waits between two ticks.
type slow struct{ hasty }

func (d slow) Replace(path string, content []byte) error {
	if strings.HasSuffix(path, ".values") {
		time.Sleep(700 * time.Millisecond)
	}
	return d.hasty.Replace(path, content)
}

// This is for the race detector.
func TestForgetBesideATick(t *testing.T) {
	t.Parallel()
	cfg := withValues(at(t.TempDir()))
	cfg.Store.Disk = slow{}
	s, _ := open(t, cfg)
	OK(t, send(t, s, 1, 1))
	OK(t, s.Forget(Context(t), []string{topicOf(1)}))
	if values := look(t, cfg.Store.Dir).Values; values.Last != 1 || len(values.Frames) > 0 {
		t.Errorf("the store has %+v", values)
	}
}
