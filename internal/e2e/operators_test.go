//go:build unix

package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
	"github.com/mangrove-sp/mangrove/pubsub"
)

// awaitPage returns a page once it has this status and some text.
func awaitPage(t *testing.T, url string, status int, text string) (page string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s has the status %d and %q", url, status, text), func() bool {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+url, nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		page = string(body)
		return response.StatusCode == status && strings.Contains(page, text)
	})
	return page
}

func TestMetricsAndHealthOfARelayThatFiltersAtTheSource(t *testing.T) {
	t.Parallel()
	from, to, web := strings.Replace(URL(t, "tcp"), "127.0.0.1", "localhost", 1), URL(t, "ipc"), loopback.FreeAddr()
	relay := start(t, "pubsubdemo forward --from %s --to %s --all-addresses --topic md.*.SAP --filter-at-source --metrics %s", from, to, web)
	awaitPage(t, web+"/healthz", http.StatusOK, "ok") // it dials nothing until it has a subscriber
	client := start(t, "pubsubdemo client --url %s --until-close", to)
	awaitPage(t, web+"/healthz", http.StatusServiceUnavailable, "refused")

	input, feed := pipe(t)
	server := startWith(t, input, nil, "pubsubdemo server --url %s", strings.Replace(from, "localhost", "127.0.0.1", 1))
	awaitPage(t, web+"/healthz", http.StatusOK, "ok")
	Write(t, feed, []byte(numbered(50_000, "md.a.SAP", "md.a.BMW", "md.b.SAP", "md.b.c.SAP")))
	OK(t, feed.Close())
	server.Exits(t, 0)
	awaitPage(t, web+"/healthz", http.StatusServiceUnavailable, from)
	page := awaitPage(t, web+"/metrics", http.StatusOK, `mangrove_received_messages_total{socket="subscriber"} 25000`)
	Mentions(t, page, `mangrove_sent_messages_total{socket="publisher"} 25000`, `mangrove_endpoints_down{socket="subscriber"} 1`)
	if problems, err := promlint.New(strings.NewReader(page)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("the linter says %v, %v", problems, err)
	}
	start(t, "pairdemo server --url %s --metrics %s", URL(t, "tcp"), web).Exits(t, 1) // the port is taken
	OK(t, relay.Process.Signal(syscall.SIGTERM))
	relay.Exits(t, 0)
	client.Exits(t, 0)
	sameLines(t, &client.Out, numbered(50_000, "md.a.SAP", "", "md.b.SAP", ""))
}

func TestARenewedCertificateIsUsedWithoutARestart(t *testing.T) {
	t.Parallel()
	dir, fresh, url, ctx := t.TempDir(), t.TempDir(), URL(t, "tls+tcp"), Context(t)
	OK(t, Authority().Write(dir, "old"))
	OK(t, Authority().Write(fresh, "new"))
	cfg := pubsub.Config{Link: Link()}
	cfg.TLS = &tls.Config{Certificates: TLS().Certificates, RootCAs: Authority().Pool, ClientCAs: Authority().Pool}
	origin, err := cfg.NewPublisher(ctx, URL(t, "wss"))
	OK(t, err)
	defer origin.Close()
	// A relay shows its certificate as a listener and as a dialler.
	cmd := command(t, "pubsubdemo forward --retain")
	cmd.Args = append(cmd.Args, "--from", origin.Addr(), "--to", url, "--cert", dir+"/cert.pem", "--key", dir+"/key.pem", "--cacert", dir+"/ca.pem")
	relay := Start(t, cmd)
	served := func(want string) *pubsub.Subscriber {
		t.Helper()
		sub, err := cfg.NewSubscriber(ctx, url)
		OK(t, err)
		t.Cleanup(func() { _ = sub.Close() })
		if OK(t, sub.WaitPublishers(ctx, 1)); sub.Stats().Peers[0].Peer.Cert.Subject.CommonName != want {
			t.Fatalf("it serves %s, want %s", sub.Stats().Peers[0].Peer.Cert.Subject, want)
		}
		return sub
	}
	first := served("old")
	OK(t, origin.WaitSubscribers(ctx, 1))
	OK(t, os.Rename(filepath.Join(fresh, "cert.pem"), filepath.Join(dir, "cert.pem")))
	served("old") // the key doesn't match yet
	served("old")
	OK(t, os.Rename(filepath.Join(fresh, "key.pem"), filepath.Join(dir, "key.pem")))
	served("new")
	relay.Err.Await(t, "renewed certificate")
	matches(t, &relay.Err, "keeping the old certificate", 1)

	OK(t, origin.Publish(ctx, "still", nil))
	if m, err := first.Recv(ctx); err != nil || m.Topic != "still" || first.Stats().Left+origin.Stats().Left > 0 {
		t.Errorf("got %v, %v, with %+v", m, err, first.Stats())
	}
	upstream := origin.Addr()
	OK(t, origin.Close())
	origin, err = cfg.NewPublisher(ctx, upstream)
	OK(t, err)
	defer origin.Close()
	if OK(t, origin.WaitSubscribers(ctx, 1)); origin.Stats().Peers[0].Peer.Cert.Subject.CommonName != "new" {
		t.Errorf("it dials with %s", origin.Stats().Peers[0].Peer.Cert.Subject)
	}
}

func TestTopShowsLinks(t *testing.T) {
	t.Parallel()
	named, plain := URL(t, "tcp"), URL(t, "tcp")
	top := start(t, "pubsubdemo top --url %s --url %s", named, plain)
	start(t, "pubsubdemo server --url %s --stay --name \x1b[2Jprices", named)
	start(t, "pubsubdemo server --url %s --stay --plain", plain)
	top.Out.Await(t, `name="" kind=plain lag=- rtt=-`)
	top.Out.Await(t, `[2Jprices" kind=tracked lag=0 rtt=`)
	matches(t, &top.Out, "\x1b", 0)
}

func TestADumpThatIsStoppedFails(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	startWith(t, strings.NewReader(numbered(200_000, "n")), nil, "pubsubdemo server --url %s --store %s --wait-subscribers 0", URL(t, "tcp"), dir).Exits(t, 0)
	output, stdout := pipe(t)
	dump := startWith(t, nil, stdout, "pubsubdemo store %s --dump", dir)
	OK(t, stdout.Close())
	_, err := output.Read(make([]byte, 1))
	OK(t, errors.Join(err, dump.Process.Signal(syscall.SIGTERM)))
	for buf := make([]byte, 4096); err == nil; _, err = output.Read(buf) {
		time.Sleep(time.Millisecond) // a slow reader, so that the signal comes long before the end
	}
	dump.Exits(t, 1)
	Mentions(t, &dump.Err, "stopped after message")
}
