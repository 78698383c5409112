//go:build unix

package e2e

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/pubsub"
)

const kills = 40

// shares fails the test unless a process has shared memory, and in no file with a name.
func shares(t *testing.T, p *Process) {
	t.Helper()
	maps, err := os.ReadFile(filepath.Join("/proc", strconv.Itoa(p.Process.Pid), "maps"))
	OK(t, err)
	if strings.Count(string(maps), " rw-s ") != 1 || !strings.Contains(string(maps), "/memfd:mangrove (deleted)") {
		t.Fatalf("its memory is:\n%s", maps)
	}
}

func TestAPublisherKilledOnSharedMemoryIsAGap(t *testing.T) {
	t.Parallel()
	NeedLinux(t)
	url, random := URL(t, "ipc"), rand.New(rand.NewPCG(1, 2))
	sub, err := pubsub.Config{Link: Link()}.NewSubscriber(Context(t), url)
	OK(t, err)
	defer sub.Close()
	publisher := newService(func() *Process { return play(t, nil, "source", url) })
	for life := range kills {
		next, last := 1, 1+random.IntN(5000)
		err := sub.Scan(Context(t), func(_, payload []byte) error {
			err := Is(payload, next, MixedSize(next))
			if next++; next == last+1 {
				shares(t, publisher.Process)
				publisher.restart(t, syscall.SIGKILL)
			}
			return err
		})
		if !errors.Is(err, pubsub.ErrGap) || next <= last {
			t.Fatalf("life %d, at message %d: %v", life, next, err)
		}
	}
}

func TestASubscriberKilledOnSharedMemoryMissesNothing(t *testing.T) {
	t.Parallel()
	NeedLinux(t)
	url, random := URL(t, "ipc"), rand.New(rand.NewPCG(3, 4))
	r, w := pipe(t)
	publisher := play(t, nil, "source", url)
	subscriber := newService(func() *Process { return play(t, w, "sink", url) })
	killed, highest, due := 0, 0, 1
	eachNumber(t, r, func(_ []byte, n int) bool {
		if n < 1 || n > highest+1 {
			t.Fatalf("message %d came after %d", n, highest)
		}
		if highest = max(highest, n); highest == due {
			subscriber.restart(t, syscall.SIGKILL)
			killed, due = killed+1, due+1+random.IntN(500)
		}
		return killed < kills
	})
	publisher.Kill()
}
