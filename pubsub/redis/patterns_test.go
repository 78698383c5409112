package redis_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

// setUser changes the user u, whose password is p.
func setUser(t *testing.T, admin *goredis.Client, rules string) {
	t.Helper()
	OK(t, admin.ACLSetUser(t.Context(), "u", strings.Fields(rules)...).Err())
}

// documentedRules returns the manual's ACL, with the topic t.
func documentedRules(t *testing.T) string {
	manual, err := os.ReadFile("../../docs/engines.md")
	OK(t, err)
	rules := regexp.MustCompile(`(?m)^ACL SETUSER app on >password (.*)$`).FindSubmatch(manual)
	if rules == nil {
		t.Fatal("the manual has no ACL")
	}
	return "on >p &t " + string(rules[1])
}

// restricted starts a server with a user who has those rules, and returns that user's URL.
func restricted(t *testing.T) (admin *goredis.Client, url string) {
	server := Redis(t)
	admin = client(t, server.Addr)
	setUser(t, admin, documentedRules(t))
	return admin, "redis://u:p@" + server.Addr
}

func TestTheDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	admin, url := restricted(t)
	cfg := config(nil)
	cfg.Backlog = true
	pub, sub := linked(t, cfg, url, "t", "news*")
	OK(t, errors.Join(pub.WaitSubscribers(Context(t), 1), sub.WaitPublishers(Context(t), 1), pub.Publish(Context(t), "newsflash", nil)))
	expect(t, sub, "newsflash", "")
	pass(t, pub, sub, 0, 100)
	OK(t, sub.Unsubscribe(Context(t), "t", "news*"))
	for _, denied := range admin.ACLLog(t.Context(), 100).Val() {
		if !strings.HasPrefix(denied.Object, "client") { // go-redis introduces itself, and does without
			t.Errorf("the server denied %+v", denied)
		}
	}

	setUser(t, admin, "-pubsub|numsub")
	Mentions(t, pub.WaitSubscribers(Context(t), 1), "NOPERM")
	_, err := cfg.NewPublisher(Context(t), url)
	Mentions(t, err, "NOPERM")
}

func TestTheDocumentedACLIsEnoughOnACluster(t *testing.T) {
	t.Parallel()
	_, servers, nodes := startCluster(t)
	for _, node := range nodes {
		setUser(t, node, documentedRules(t)+" +cluster|shards +cluster|slots")
	}
	cluster := goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: []string{servers[0].Addr}, Username: "u", Password: "p"})
	t.Cleanup(func() { _ = cluster.Close() })
	pub, sub := linked(t, config(cluster), "", "t")
	OK(t, pub.WaitSubscribers(Context(t), 1))
	pass(t, pub, sub, 0, 100)
}

func TestAForbiddenPatternCostsNoOther(t *testing.T) {
	t.Parallel()
	_, url := restricted(t)
	_, err := config(nil).NewSubscriber(Context(t), url, "t", "closed")
	Mentions(t, err, `"closed"`, "NOPERM")
	pub, sub := linked(t, config(nil), url, "news*")
	Mentions(t, sub.Subscribe(Context(t), "closed", "t", "*"), `"closed"`, `"*"`, "NOPERM")
	pass(t, pub, sub, 0, 100)
	OK(t, pub.Publish(Context(t), "news", nil))
	expect(t, sub, "news", "")
}

func TestAPatternThatIsRefusedAfterAnOutage(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"awaited", "abandoned", "revoked"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			admin, url := restricted(t)
			pub, sub := publisher(t, config(nil), "redis://"+admin.Options().Addr), subscriber(t, config(nil), url, "t", "news*")
			setUser(t, admin, "off")
			OK(t, admin.ClientKillByFilter(t.Context(), "user", "u").Err())
			expectGap(t, sub, "lost the connection")
			switch name {
			case "awaited":
				refused := make(chan error)
				go func() { refused <- sub.Subscribe(Context(t), "closed") }()
				OK(t, admin.ACLLogReset(t.Context()).Err())
				Eventually(t, "another attempt has failed", func() bool { return len(admin.ACLLog(t.Context(), 1).Val()) > 0 })
				setUser(t, admin, "on")
				Mentions(t, <-refused, `"closed"`, "NOPERM")
			case "abandoned":
				if err := sub.Subscribe(Within(t, 100*time.Millisecond), "closed"); !errors.Is(err, context.DeadlineExceeded) {
					t.Fatalf("got %v, want a timeout", err)
				}
				setUser(t, admin, "on")
				expectGap(t, sub, `"closed": NOPERM`)
			case "revoked":
				setUser(t, admin, "on resetchannels & &mangrove|* &t")
				expectGap(t, sub, `"news*": NOPERM`)
			}
			pass(t, pub, sub, 0, 100)
		})
	}
}

func TestOverlappingPatternsBringOneCopy(t *testing.T) {
	t.Parallel()
	const topic, size = "abcdefghijklmnop", 1 << 20
	server := Redis(t, "--client-output-buffer-limit", "pubsub 3mb 0 0")
	admin, patterns := client(t, server.Addr), []string{topic}
	for n := range len(topic) {
		patterns = append(patterns, topic[:len(topic)-n]+"*")
	}
	pub, sub := linked(t, config(nil), server.URL(), patterns...)
	check := func(n int) {
		t.Helper()
		OK(t, pub.Publish(Context(t), topic, Payload(n, size)))
		m, err := sub.Recv(Context(t))
		OK(t, errors.Join(err, Is(m.Payload, n, size)))
		if copies := admin.Publish(t.Context(), topic, "probe").Val(); copies != 1 {
			t.Fatalf("Redis sends %d copies", copies)
		}
		expect(t, sub, topic, "probe")
	}
	for n, widest := range slices.Backward(patterns[1:]) {
		check(n)
		OK(t, sub.Unsubscribe(Context(t), widest))
	}
	check(100)
	OK(t, sub.Subscribe(Context(t), patterns...))
	check(101)
}

func TestManyPatterns(t *testing.T) {
	t.Parallel()
	var topics []string
	for n := range 1000 {
		topics = append(topics, fmt.Sprint("topic", n))
	}
	pub, sub := linked(t, config(nil), Redis(t).URL(), append(topics, "*")...)
	OK(t, sub.Unsubscribe(Context(t), "*"))
	OK(t, pub.PublishTopics(Context(t), append([]string{"other"}, topics...), nil))
	for _, topic := range topics {
		expect(t, sub, topic, "")
	}
}
