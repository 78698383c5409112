package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/mangrove-sp/mangrove/internal/textio"
)

// stdinFlag is the flag whose file is stdin, if there is one.
var stdinFlag string

// fileName gives stdin one name, so that it is never opened a second time.
func fileName(path string) string {
	if path == "/dev/stdin" || path == "/dev/fd/0" {
		return "-"
	}
	return path
}

// CheckStdin returns a usage error if a flag has used up stdin, which user needs.
func CheckStdin(user string) error {
	if stdinFlag != "" {
		return Usagef("--%s and %s can't both come from stdin", stdinFlag, user)
	}
	return nil
}

// ReadFile returns up to limit bytes of a flag's file, which for "-" is stdin.
// A signal ends the wait for a pipe.
func ReadFile(ctx context.Context, flag, path string, limit int) ([]byte, error) {
	open := os.Open
	if fileName(path) == "-" {
		if err := CheckStdin("--" + flag); err != nil {
			return nil, err
		}
		stdinFlag, open = flag, func(string) (*os.File, error) { return os.Stdin, nil }
	}
	var content []byte
	select {
	case err := <-Background(func() error {
		file, err := open(path)
		if err != nil {
			return err
		}
		if file != os.Stdin {
			defer file.Close()
		}
		content, err = io.ReadAll(io.LimitReader(file, int64(limit)))
		return err
	}):
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", flag, err)
		}
		return content, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("stopped while reading --%s", flag)
	}
}

// StdinIsFile reports whether the input is a regular file with something in it.
// Unlike a pipe, that has an end to fall short of, and reading it never waits.
func StdinIsFile() bool {
	info, err := os.Stdin.Stat()
	return err == nil && stdinFlag == "" && info.Mode().IsRegular() && info.Size() > 0
}

// ErrCutShort is part of the error that says at which line a file was left.
var ErrCutShort = errors.New("the rest was not sent")

// InputCause is [Cause] for an error that has ended the sending of stdin, or
// the wait before it. An interruption is a failure if it cuts a file short.
func InputCause(ctx context.Context, err error) error {
	if cause := Cause(ctx, err); err == nil || cause != nil || !StdinIsFile() {
		return cause
	}
	if at, ok := errors.AsType[*textio.LineError](err); ok && at.Number > 1 {
		return fmt.Errorf("stopped after line %d of the input file; %w", at.Number-1, ErrCutShort)
	}
	return errors.New("stopped at the start of the input file; nothing was sent")
}

// UnsentCause is [InputCause] for a reader that ends by itself, and a context from [Linger].
func UnsentCause(lingering context.Context, err error) error {
	at, ok := errors.AsType[*textio.LineError](err)
	if ok && lingering.Err() != nil && errors.Is(err, lingering.Err()) {
		return fmt.Errorf("stopped after line %d of the input, with more of it read; %w", at.Number-1, ErrCutShort)
	}
	return err
}
