package store

import (
	"errors"
	"io"
	"os"
	"runtime"

	"github.com/moby/sys/atomicwriter"
)

// A Disk makes all of a store's changes, so that a test can fail them, or replay
// them as a power failure would have left them.
type Disk interface {
	Open(path string) (File, error) // it creates one that is missing
	Replace(path string, content []byte) error
	Remove(path string) error
	SyncDir(path string) error
	// Boot changes whenever what was not synced may have been lost. It is empty if that is unknown.
	Boot() string
}

// A File is the part of os.File that a store writes through.
type File interface {
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	Sync() error
}

// System is the real Disk.
type System struct{}

const ownerOnly = 0o600

// Open implements Disk.
func (System) Open(path string) (File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE, ownerOnly)
}

// Replace implements Disk.
func (System) Replace(path string, content []byte) error {
	return atomicwriter.WriteFile(path, content, ownerOnly)
}

// Remove implements Disk.
func (System) Remove(path string) error { return os.Remove(path) }

// SyncDir implements Disk.
func (System) SyncDir(path string) error {
	if runtime.GOOS == "windows" { // it can't, and NTFS journals its directories
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
