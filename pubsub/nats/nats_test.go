package nats_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/pki"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/enginetest"
	"github.com/mangrove-sp/mangrove/pubsub/nats"
)

func TestConformance(t *testing.T) {
	s, streams := newScene(t, "max_payload: 2MB"), 0
	setup := func(*testing.T) (pubsub.Config, string) {
		streams++
		return config(), fmt.Sprint(s.url, streams)
	}
	enginetest.Run(t, setup)
	enginetest.RunDurable(t, setup)
}

func TestNATSClientsArePeers(t *testing.T) {
	s := newScene(t, "")
	sub, pub := subscriber(t, config(), s.url), publisher(t, config(), s.url)
	OK(t, errors.Join(pub.Publish(Context(t), "md.eq.SAP/100%.é", []byte("a|\x00b")), pub.Flush(Context(t))))
	if m, err := s.stream(t).GetMsg(Context(t), 1); err != nil || m.Subject != "S.md.eq.SAP/100%.é" || string(m.Data) != "a|\x00b" {
		t.Errorf("nats.go reads %+v, %v", m, err)
	}
	_, err := sub.Recv(Context(t))
	OK(t, err)
	for i, topic := range []string{"orders.new", "a*b", "%.%zz", "a|b"} {
		_, err := s.js.Publish(Context(t), "S."+topic, []byte("theirs"))
		if OK(t, err); topic == "a|b" {
			expectGap(t, sub, 1, "separator")
		} else if m, err := sub.Recv(Context(t)); err != nil || m.Topic != topic || string(m.Payload) != "theirs" || m.Seq != uint64(i+2) {
			t.Errorf("we read %+v, %v", m, err)
		}
	}
}

func TestAMessageThatLooksLikeTheServersOwn(t *testing.T) {
	s := newScene(t, "")
	s.create(t, jetstream.StreamConfig{AllowDirect: true})
	sub, statuses := subscriber(t, config(), s.url), []string{"", "shipped", "100", "", "404"}
	for _, status := range statuses {
		_, err := s.js.PublishMsg(Context(t), &natsgo.Msg{Subject: "S.order", Header: natsgo.Header{"Status": {status}}})
		OK(t, err)
	}
	for i := range statuses {
		if m, err := sub.Recv(Context(t)); err != nil || m.Seq != uint64(i+1) || m.Topic != "order" {
			t.Fatalf("got %+v, %v", m, err)
		}
	}
}

func TestOddTopicsComeBackUnchanged(t *testing.T) {
	s := newScene(t, "")
	sub, pub := subscriber(t, config(), s.url), publisher(t, config(), s.url)
	topics := []string{
		"", " ", "a b", ".", "a.", ".a", "a..b", "*", ">", "a.*.b", "a.>", "%", "%.", "%.a", "%.%41", "%41", "\t", "a\r\nPUB x 0\r\n", "\x00", "\xff\xfe", "\u00a0",
		"$JS.API", strings.Repeat("x", 1024), strings.Repeat("x", 1025), strings.Repeat(" ", 20_000), "plain",
	}
	OK(t, errors.Join(pub.PublishTopics(Context(t), topics, []byte("x")), pub.Flush(Context(t))))
	for _, topic := range topics {
		if m, err := sub.Recv(Context(t)); err != nil || m.Topic != topic || string(m.Payload) != "x" {
			t.Errorf("%.40q comes back as %.40q, %v", topic, m.Topic, err)
		}
	}
}

func TestPublishersKeepTheirOrder(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]*jetstream.StreamConfig{"ours": nil, "theirs": {}, "one by one": {Discard: jetstream.DiscardNew}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "")
			if cfg != nil {
				s.create(t, *cfg)
			}
			sub := subscriber(t, config(), s.url)
			var all sync.WaitGroup
			defer all.Wait()
			for i := range 3 {
				all.Go(func() { store(t, publisher(t, config(), s.url), 1000*i, 1000*(i+1)) })
			}
			var next [3]int
			for range 3000 {
				m, err := sub.Recv(Context(t))
				OK(t, err)
				n, err := Number(m.Payload)
				if OK(t, err); n%1000 != next[n/1000] {
					t.Fatalf("got %d after %v", n, next)
				}
				next[n/1000]++
			}
		})
	}
}

func TestAMissingStreamIsCreatedAndAnExistingOneIsLeft(t *testing.T) {
	s, cfg, log := newScene(t, ""), config(), new(Buffer)
	cfg.StoreBytes, cfg.StoreAge = 1<<20, time.Hour
	publisher(t, cfg, s.url)
	cfg.StoreBytes, cfg.Logger = 2<<20, log.Logger()
	publisher(t, cfg, s.url)
	if got := s.stream(t).CachedInfo().Config; got.MaxBytes != 1<<20 || got.MaxAge != time.Hour || got.Storage != jetstream.FileStorage {
		t.Errorf("the stream has %+v", got)
	}
	Mentions(t, log, "other bounds", "bytes=1048576")
}

func TestStreamsThatDoNotFit(t *testing.T) {
	s := newScene(t, "")
	s.create(t, jetstream.StreamConfig{Subjects: []string{"orders.*"}})
	_, err := config().NewPublisher(Context(t), s.url)
	Mentions(t, err, "orders.*", "S.>")
	OK(t, s.js.DeleteStream(Context(t), "S"))

	stream := s.create(t, jetstream.StreamConfig{Subjects: []string{"S.*"}, Retention: jetstream.WorkQueuePolicy})
	_, err = config().NewSubscriber(Context(t), s.url)
	Mentions(t, err, "WorkQueue retention")
	pub := publisher(t, config(), s.url)
	OK(t, pub.PublishTopics(Context(t), []string{"a", "b.c", "d"}, nil))
	is(t, pub.Flush(Context(t)), pubsub.ErrLost, "S.b.c")
	if stats := pub.Stats(); stats.Lost != 1 || stats.Sent != 2 {
		t.Errorf("%d are lost and %d sent, want 1 and 2", stats.Lost, stats.Sent)
	}
	if m, err := stream.GetMsg(Context(t), 2); err != nil || m.Subject != "S.d" {
		t.Errorf("the second is %+v, %v", m, err)
	}
}

func TestAMessageOverTheLimit(t *testing.T) {
	s := newScene(t, "max_payload: 5000")
	pub := publisher(t, config(), s.url+"2")
	is(t, pub.Publish(Context(t), "t", make([]byte, 5000)), pubsub.ErrTooLarge, "max_payload", "4936")
	OK(t, errors.Join(pub.Publish(Context(t), "", make([]byte, 4936)), pub.Flush(Context(t))))

	pub = publisher(t, config(), s.url)
	sub, limited := subscriber(t, config(), s.url), s.stream(t).CachedInfo().Config
	limited.MaxMsgSize = 1000
	_, err := s.js.UpdateStream(Context(t), limited)
	OK(t, errors.Join(err, pub.PublishBatch(Context(t), []pubsub.Message{{Payload: Payload(0, size)}, {Payload: make([]byte, 2000)}, {Payload: Payload(1, size)}})))
	is(t, pub.Flush(Context(t)), pubsub.ErrLost, "message size exceeds")
	expect(t, sub, 0, 2)
	is(t, publisher(t, config(), s.url).Publish(Context(t), "t", make([]byte, 1000)), pubsub.ErrTooLarge, "max_msg_size")
}

func TestCredentialsAndTLS(t *testing.T) {
	t.Parallel()
	certs := Certs(t)
	both := filepath.Join(certs, "both.pem")
	server, _ := NATS(t, fmt.Sprintf("authorization {user: app, password: \"s,e/c@ret\"}\ntls {cert_file: %q, key_file: %[1]q}", both))
	trust, err := pki.Load(certs)
	OK(t, err)
	cfg := config()
	cfg.TLS = &tls.Config{RootCAs: trust.RootCAs}
	for url, want := range map[string]string{
		"tls+nats://app:wrongret@%s/S": "Authorization Violation", "tls+nats://app:s,e/c@ret@%s/S": "percent-encoded", "tls+nats://app:ret%%zz@%s/S": "percent-encode",
		"tls+nats://app:ret@%s": "STREAM", "tls+nats://app:ret\xe4\xf6\xfc\xdf@%s/S?": "query", "nats://app:ret@%s/S": "tls+nats://",
	} {
		_, err := cfg.NewPublisher(Context(t), fmt.Sprintf(url, server.Addr))
		if Mentions(t, err, want); strings.Contains(fmt.Sprint(err), "ret") {
			t.Errorf("it shows the password: %v", err)
		}
	}
	pub := publisher(t, cfg, fmt.Sprintf("tls+nats://app:s,e%%2Fc%%40ret@127.0.0.1:1,%s/S", server.Addr))

	options := []natsgo.Option{natsgo.UserInfo("app", "s,e/c@ret"), natsgo.Secure(cfg.TLS)}
	conn, err := natsgo.Connect(server.URL(), options...)
	OK(t, err)
	defer conn.Close()
	for i, engine := range []nats.Engine{{Options: options}, {Conn: conn}} {
		cfg = named("own")
		cfg.Engine = engine
		sub := subscriber(t, cfg, server.URL()+"/S")
		store(t, pub, i, i+1)
		expect(t, sub, i, i+1)
		OK(t, sub.Close())
	}
	Eventually(t, "only nats.go's own inbox is left", func() bool { return conn.NumSubscriptions() <= 1 })
	if !conn.IsConnected() || strings.Contains(fmt.Sprint(pub.Stats(), pub.Addr()), "ret") {
		t.Errorf("the connection is %v, and the address %s", conn.Status(), pub.Addr())
	}
}

func TestAMissingPermission(t *testing.T) {
	t.Parallel()
	server, _ := NATS(t, `authorization {users: [{user: app, password: p, permissions: {publish: {deny: "S.secret"}, subscribe: {deny: "_MANGROVE.>"}}}]}`)
	_, err := named("billing").NewSubscriber(Context(t), "nats://app:p@"+server.Addr+"/S")
	Mentions(t, err, "Permissions Violation", "_MANGROVE.S")
	pub := publisher(t, config(), "nats://app:p@"+server.Addr+"/S")
	OK(t, pub.Publish(Context(t), "secret", nil))
	is(t, pub.Flush(Context(t)), pubsub.ErrRefused, "Permissions Violation", "S.secret")
}

func TestAMissingPermissionForAnswers(t *testing.T) {
	t.Parallel()
	server, _ := NATS(t, `authorization {users: [{user: app, password: p, permissions: {subscribe: {deny: "_INBOX.>"}}}]}`)
	cfg := config()
	cfg.HandshakeTimeout = 3 * time.Second
	_, err := cfg.NewPublisher(Context(t), "nats://app:p@"+server.Addr+"/orders")
	Mentions(t, err, "Permissions Violation", "_INBOX")
}

// Later releases must still read this entry.
func TestAPlaceAsItWasFirstStored(t *testing.T) {
	s := newScene(t, "")
	store(t, publisher(t, config(), s.url), 0, 10)
	bucket, err := s.js.CreateKeyValue(Context(t), jetstream.KeyValueConfig{Bucket: "S-names"})
	OK(t, err)
	created := strconv.FormatInt(s.stream(t).CachedInfo().Created.UnixMicro(), 36)
	_, err = bucket.PutString(Context(t), "YmlsbGluZw", `{"name":"billing","stream":"S-`+created+`","taken":7,"holder":"GONE"}`)
	OK(t, err)
	expect(t, subscriber(t, named("billing"), s.url), 7, 10)
}

func TestOptionsThatItCannotHonour(t *testing.T) {
	for want, cfg := range map[string]pubsub.Config{"Backlog": {Backlog: true}, "Retain": {Retain: true}, "Store": {Store: t.TempDir()}} {
		_, err := cfg.NewPublisher(Context(t), "nats://127.0.0.1:1/S")
		is(t, err, errors.ErrUnsupported, want)
	}
}
