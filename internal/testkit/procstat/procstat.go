// Package procstat reads a process's use of memory and descriptors, for tests
// and benchmarks. Away from Linux every figure is 0.
package procstat

import (
	"fmt"
	"os"
	"strings"
)

// Memory is the resident memory in bytes.
func Memory(pid int) int { return status(pid, "VmRSS:") }

// PeakMemory is the most that Memory has been.
func PeakMemory(pid int) int { return status(pid, "VmHWM:") }

func status(pid int, field string) (bytes int) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, value, _ := strings.Cut(string(text), field)
	_, _ = fmt.Sscan(value, &bytes)
	return bytes << 10
}

// Descriptors is the number of open file descriptors.
func Descriptors(pid int) int {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return len(entries)
}
