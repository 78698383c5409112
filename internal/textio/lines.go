// Package textio reads lines as people save them, and writes messages so that
// they stay text.
package textio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mangrove-sp/mangrove/internal/wire"
)

const lineBuffer = 256 << 10

// EachLine calls f for each line as soon as it has arrived, without its LF or
// CRLF. A byte order mark selects UTF-8 or UTF-16; otherwise bytes pass as they
// are. An error, from f too, says which line it concerns.
func EachLine(r io.Reader, limit int, f func(line []byte) error) error {
	in := bufio.NewReaderSize(r, lineBuffer)
	// The decoder waits for three bytes, which would hold up a short first line
	// of a live stream. Every mark starts with a byte this high.
	if first, _ := in.Peek(1); len(first) == 1 && first[0] >= 0xef {
		in = bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), lineBuffer)
	}
	var long []byte
	for number := 1; ; number++ {
		line, err := in.ReadSlice('\n')
		if err != nil {
			for long = append(long[:0], line...); errors.Is(err, bufio.ErrBufferFull) && len(long) <= limit+1; long = append(long, line...) {
				line, err = in.ReadSlice('\n')
			}
			if line = long; errors.Is(err, io.EOF) && len(line) == 0 {
				return nil
			}
		}
		last := err != nil && errors.Is(err, io.EOF)
		if line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")); len(line) > limit || err == bufio.ErrBufferFull { //nolint:errorlint // bufio doesn't wrap
			err = fmt.Errorf("%w: the limit is %d bytes (see --max-size)", wire.ErrTooLarge, limit)
		} else if err == nil || last {
			err = f(line)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if last {
			return nil
		}
	}
}
