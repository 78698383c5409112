package pubsub

import "github.com/mangrove-sp/mangrove/internal/filter"

// covers are the patterns that an engine has, each with the subscriber's that it stands for.
// In place of one with an inner * it is given the prefix before that.
type covers map[Pattern]map[filter.Pattern]bool

func coverOf(p filter.Pattern) Pattern {
	p = p.Cover()
	return Pattern{Text: p.Text, Prefix: p.Prefix}
}

// add returns the patterns' covers, even those that the engine has been asked for before,
// since that may have failed.
func (c covers) add(patterns []filter.Pattern) (needed []Pattern) {
	seen := map[Pattern]bool{}
	for _, p := range patterns {
		cover := coverOf(p)
		if c[cover] == nil {
			c[cover] = map[filter.Pattern]bool{}
		}
		if c[cover][p] = true; !seen[cover] {
			seen[cover], needed = true, append(needed, cover)
		}
	}
	return needed
}

// remove returns the covers that no pattern needs any more.
func (c covers) remove(patterns []filter.Pattern) (needless []Pattern) {
	for _, p := range patterns {
		cover := coverOf(p)
		if delete(c[cover], p); len(c[cover]) == 0 {
			delete(c, cover)
			needless = append(needless, cover)
		}
	}
	return needless
}
