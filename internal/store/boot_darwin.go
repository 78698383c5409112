package store

import "golang.org/x/sys/unix"

// Boot implements Disk.
func (System) Boot() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid") // empty is unknown
	return id
}
