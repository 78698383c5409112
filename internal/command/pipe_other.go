//go:build !unix

package command

import (
	"context"
	"io"
	"os"
)

// Stdin returns the input, whose reads can't be ended here.
func Stdin(context.Context) (_ io.Reader, endsItself bool) { return os.Stdin, false }
