package outbox

// A quiet stretch has no message that a selective peer wants. At the bound of what is kept for
// sending again it can go without a receipt, so a crowd that wants little costs little. A peer
// that resumes within it has missed nothing, unless its patterns have changed meanwhile.
type quiet struct {
	from, to int64
	version  int64 // of the patterns, or 0 if there was only a permit
}

// passQuietly reports whether the peer has received all that it wants up to the message
// seq. If so, its pin lets go of that.
func (p *Place) passQuietly(seq int64) bool {
	s, t := &p.sel, p.track
	if !p.selective() || p.at < seq || len(p.skips) > 0 {
		return false
	}
	from := max(s.from, t.wishedAt)
	if earlier := len(s.picks) - len(s.after(seq)); earlier > 0 {
		from = max(from, s.picks[earlier-1].Seq+1)
	}
	if from > t.Received {
		return false
	}
	t.quiet, t.forgotten = quiet{from, seq, t.version}, seq
	p.repin()
	return true
}

// resumeQuietly makes a peer that comes back within a quiet stretch skip what the log lacks of it.
// A successor has no claim to what its name has passed.
func (p *Place) resumeQuietly(q quiet, known bool) {
	if start := p.o.log.Start(); q.from <= p.at && p.at < start && start <= q.to && len(p.skipsAfter(p.at)) == 0 {
		if !known {
			q.version = 0
		}
		p.skips = append(p.skips, &skip{from: p.at, to: start, why: Absent, quiet: &q})
	}
}

// notMissed counts the messages of a skip that are neither sent nor a gap.
func (p *Place) notMissed(s *skip) int64 {
	if s.quiet != nil && (s.quiet.version == 0 || s.quiet.version == p.track.version) {
		return s.to - s.from
	}
	return int64(len(s.hidden))
}
