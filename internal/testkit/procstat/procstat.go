// Package procstat reads a process's state, and its use of memory and descriptors, for tests
// and benchmarks. Away from Linux every figure is 0.
package procstat

import (
	"fmt"
	"os"
	"strings"
)

// Memory is the resident memory in bytes.
func Memory(pid int) int { return status[int](pid, "VmRSS:") << 10 }

// PeakMemory is the most that Memory has been.
func PeakMemory(pid int) int { return status[int](pid, "VmHWM:") << 10 }

// State is the kernel's letter for what a process is doing, such as T for stopped. It is
// empty if there is no such process.
func State(pid int) string { return status[string](pid, "State:") }

func status[T int | string](pid int, field string) (value T) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(text), field)
	_, _ = fmt.Sscan(rest, &value)
	return value
}

// Descriptors is the number of open file descriptors.
func Descriptors(pid int) int {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return len(entries)
}
