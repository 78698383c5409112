package wire

import "io"

// Reframe writes a run with other headers, in pieces that bound its memory.
// header appends one of at most 14 bytes. mask, unless it is nil, may change
// each part of a body on its way.
func Reframe(to io.Writer, run Run, header func(out []byte, size int) []byte, mask func(part []byte, offset int)) error {
	const longestHead, piece = 14, 64 << 10
	scratch := NewBuffer(min(piece, len(run.Data)+(run.Count+1)*longestHead))
	defer scratch.Release()
	out := scratch.B[:0]
	for rest := run.Data; len(rest) > 0; {
		var body []byte
		body, rest = Cut(rest, Head)
		out = header(out, len(body))
		for done := 0; ; {
			n := copy(out[len(out):cap(out)], body[done:])
			if out = out[:len(out)+n]; mask != nil {
				mask(out[len(out)-n:], done)
			}
			done += n
			if cap(out)-len(out) < longestHead || done == len(body) && len(rest) == 0 {
				if _, err := to.Write(out); err != nil {
					return err
				}
				out = out[:0]
			}
			if done == len(body) {
				break
			}
		}
	}
	return nil
}
