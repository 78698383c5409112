//go:build unix

package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
)

// redisWithCount starts a server, and returns a wait for a channel's number of subscribers.
func redisWithCount(t *testing.T) (url string, await func(channel string, n int64)) {
	server := Redis(t)
	admin := goredis.NewClient(&goredis.Options{Addr: server.Addr})
	t.Cleanup(func() { _ = admin.Close() })
	return server.URL(), func(channel string, n int64) {
		Eventually(t, "Redis has the right count on "+channel, func() bool { return admin.PubSubNumSub(t.Context(), channel).Val()[channel] == n })
	}
}

func TestServerOnRedisHoldsItsInput(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"for the next client", "until its timeout"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, awaitCount := redisWithCount(t)
			input, timeout := numbered(4000, "n"), "0"
			half := len(numbered(2000, "n"))
			if name == "until its timeout" {
				timeout = ample.String() // it also bounds the first look for a subscriber
			}
			first := start(t, "pubsubdemo client --url %s --count 2000", url)
			awaitCount("mangrove|subscribers", 1)
			r, feed := pipe(t)
			web := loopback.FreeAddr()
			server := startWith(t, r, nil, "pubsubdemo server --url %s --timeout %s --metrics %s", url, timeout, web)
			Write(t, feed, []byte(input[:half]))
			first.Exits(t, 0)
			sameLines(t, &first.Out, input[:half])
			awaitCount("mangrove|subscribers", 0)
			awaitPage(t, web+"/metrics", http.StatusOK, `mangrove_sent_messages_total{socket="publisher"} 2000`)
			time.Sleep(50 * time.Millisecond) // the input pauses, which for the server begins when it has Redis's answer
			Write(t, feed, []byte(input[half:]))
			OK(t, feed.Close())
			if timeout != "0" {
				server.Exits(t, 1)
				Mentions(t, &server.Err, "timed out after "+timeout+" waiting for 1 subscriber")
				return
			}
			server.Err.Await(t, "waiting for")
			second := start(t, "pubsubdemo client --url %s --count 2000", url)
			second.Exits(t, 0)
			sameLines(t, &second.Out, input[half:])
			server.Exits(t, 0)
		})
	}
}

func TestServerOnRedisFailsIfItsClientLeavesInMidStream(t *testing.T) {
	t.Parallel()
	url, awaitCount := redisWithCount(t)
	r, feed := pipe(t)
	server := startWith(t, r, nil, "pubsubdemo server --url %s", url)
	enough := make(chan struct{})
	fed := Go(t, func() (err error) {
		defer feed.Close()
		for chunk := numbered(1000, "n"); err == nil; {
			select {
			case <-enough:
				return nil
			case <-t.Context().Done():
				return nil
			default:
				_, err = io.WriteString(feed, chunk)
			}
		}
		return err
	})
	first := start(t, "pubsubdemo client --url %s --count 20000", url)
	first.Exits(t, 0)
	sameLines(t, &first.Out, strings.Repeat(numbered(1000, "n"), 20))
	for range 5 { // on a busy machine, one of them may leave in a pause
		awaitCount("mangrove|subscribers", 0)
		start(t, "pubsubdemo client --url %s --count 20000", url).Exits(t, 0)
	}
	close(enough)
	start(t, "pubsubdemo client --url %s --topic other", url)
	fed()
	server.Exits(t, 1)
	Mentions(t, &server.Err, "the last subscriber left")
}

func TestRedisCLIIsFedWithoutAClientOfOurs(t *testing.T) {
	t.Parallel()
	url, awaitCount := redisWithCount(t)
	cli := start(t, "%s -u %s subscribe n", Need(t, "redis-cli", "redis-tools"), url)
	awaitCount("n", 1)
	from := URL(t, "tcp")
	start(t, "pubsubdemo forward --from %s --to %s", from, url)
	startWith(t, strings.NewReader("n|a\nn|b\n"), nil, "pubsubdemo server --url %s", from).Exits(t, 0)
	startWith(t, strings.NewReader("n|c\n"), nil, "pubsubdemo server --url %s --wait-subscribers 0", url).Exits(t, 0)
	cli.Out.Await(t, "message\nn\na\nmessage\nn\nb\nmessage\nn\nc\n")
}
