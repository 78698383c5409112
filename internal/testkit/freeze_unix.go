//go:build unix

package testkit

import (
	"os"
	"syscall"
	"testing"

	"github.com/mangrove-sp/mangrove/internal/testkit/procstat"
)

// Freeze stops a process. Where it can, it waits for that, since the other threads run on
// until one has taken the signal.
func Freeze(t testing.TB, p *os.Process) {
	t.Helper()
	OK(t, p.Signal(syscall.SIGSTOP))
	Eventually(t, "it has stopped", func() bool {
		state := procstat.State(p.Pid)
		return state == "" || state == "T"
	})
}

// Thaw lets a frozen process go on.
func Thaw(t testing.TB, p *os.Process) {
	t.Helper()
	OK(t, p.Signal(syscall.SIGCONT))
}
