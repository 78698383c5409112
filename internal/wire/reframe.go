package wire

import "io"

// A Reframer writes runs with other headers, in pieces that bound its memory.
type Reframer struct {
	// Header appends one of at most 14 bytes, for a fragment of this size.
	Header func(out []byte, size int, first, last bool) []byte
	// Mask, unless it is nil, may change each part of a fragment on its way.
	Mask func(part []byte, offset int)
	// Largest is the size of a fragment.
	Largest int
}

// Write writes a run that has tcp's headers.
func (r Reframer) Write(to io.Writer, run Run) error {
	const longestHead, piece = 14, 64 << 10
	scratch := NewBuffer(min(piece, len(run.Data)+(run.Count+1)*longestHead))
	defer scratch.Release()
	out := scratch.B[:0]
	var body []byte // what is left of it
	for rest := run.Data; len(rest) > 0 || len(body) > 0; {
		first := len(body) == 0
		if first {
			body, rest = Cut(rest, Head)
		}
		fragment := body[:min(len(body), r.Largest)]
		body = body[len(fragment):]
		out = r.Header(out, len(fragment), first, len(body) == 0)
		for done := 0; ; {
			n := copy(out[len(out):cap(out)], fragment[done:])
			if out = out[:len(out)+n]; r.Mask != nil {
				r.Mask(out[len(out)-n:], done)
			}
			done += n
			if cap(out)-len(out) < longestHead || done == len(fragment) && len(rest)+len(body) == 0 {
				if _, err := to.Write(out); err != nil {
					return err
				}
				out = out[:0]
			}
			if done == len(fragment) {
				break
			}
		}
	}
	return nil
}
