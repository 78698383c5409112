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
	for number, more := 1, true; more; number++ {
		line, err := in.ReadSlice('\n')
		if err != nil {
			for long = append(long[:0], line...); errors.Is(err, bufio.ErrBufferFull) && len(long) <= limit+1; long = append(long, line...) {
				line, err = in.ReadSlice('\n')
			}
			if line = long; errors.Is(err, io.EOF) && len(line) == 0 {
				return nil
			}
			if more = err == nil; errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrBufferFull) {
				err = nil
			}
		}
		switch line = chop(chop(line, '\n'), '\r'); {
		case err != nil:
		case !more && number == 1 && bytes.IndexByte(line, '\r') >= 0:
			err = errBareCR
		case len(line) > limit:
			err = fmt.Errorf("%w: the limit is %d bytes (see --max-size)", wire.ErrTooLarge, limit)
		default:
			err = f(line)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	return nil
}

var errBareCR = errors.New(`the input's lines end in CR alone; convert them with tr '\r' '\n'`)

func chop(line []byte, end byte) []byte {
	if n := len(line) - 1; n >= 0 && line[n] == end {
		return line[:n]
	}
	return line
}
