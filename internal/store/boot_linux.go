package store

import (
	"os"
	"strings"
)

// Boot implements Disk.
func (System) Boot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // empty is unknown
	return strings.TrimSpace(string(id))
}
