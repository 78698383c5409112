package redis

import (
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/mangrove-sp/mangrove/internal/filter"
)

// A prefix is text, so what Redis would read as a glob is escaped.
var (
	escaper   = strings.NewReplacer(`\`, `\\`, `?`, `\?`, `[`, `\[`, `]`, `\]`)
	unescaper = strings.NewReplacer(`\\`, `\`, `\?`, `?`, `\[`, `[`, `\]`, `]`)
)

// inForce is what the server has confirmed, as of this place in the stream.
type inForce struct{ set filter.Set }

func (f *inForce) update(reply *goredis.Subscription) {
	p := filter.Pattern{Text: reply.Channel, Prefix: reply.Kind[0] == 'p'}
	if p.Prefix {
		p.Text = unescaper.Replace(strings.TrimSuffix(p.Text, "*"))
	}
	if strings.HasSuffix(reply.Kind, "unsubscribe") {
		f.set.Remove(p)
	} else {
		f.set.Add(p)
	}
}

// isFirstCopy picks one of the copies that come while a pattern takes the place
// of others: the exact channel's, or else the shortest prefix's.
func (f *inForce) isFirstCopy(m *goredis.Message) bool {
	if m.Pattern == "" {
		return true
	}
	if f.set.Has(filter.Pattern{Text: m.Channel}) {
		return false
	}
	shortest := f.set.ShortestPrefix([]byte(m.Channel))
	return shortest >= 0 && m.Pattern[:len(m.Pattern)-1] == escaper.Replace(m.Channel[:shortest])
}
