//go:build !linux && !darwin

package store

// Boot implements Disk.
func (System) Boot() string { return "" }
