package metrics_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/metrics"
	"github.com/mangrove-sp/mangrove/pubsub"
	"github.com/mangrove-sp/mangrove/pubsub/nats"
	"github.com/mangrove-sp/mangrove/pubsub/redis"
)

func values(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	families, err := registry.Gather()
	OK(t, err)
	all := map[string]float64{}
	for _, f := range families {
		for _, m := range f.GetMetric() {
			all[m.GetLabel()[0].GetValue()+" "+strings.TrimPrefix(f.GetName(), "mangrove_")] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
		}
	}
	return all
}

func TestFiguresWhilePeersComeAndGo(t *testing.T) {
	ctx, cfg, registry := Context(t), pubsub.Config{Link: Link()}, prometheus.NewPedanticRegistry()
	pub, err := cfg.NewPublisher(ctx, URL(t, "tcp"))
	OK(t, err)
	defer pub.Close()
	stays, err := cfg.NewSubscriber(ctx, pub.Addr(), "a")
	OK(t, err)
	defer stays.Close()
	registry.MustRegister(metrics.NewCollector("out", pub), metrics.NewCollector("in", stays))
	series := len(values(t, registry))

	for i := range 20 {
		cfg.Name = fmt.Sprint("visitor ", i)
		sub, err := cfg.NewSubscriber(ctx, pub.Addr())
		OK(t, err)
		if OK(t, errors.Join(sub.WaitPublishers(ctx, 1), stays.WaitPublishers(ctx, 1))); len(values(t, registry)) != series {
			t.Errorf("there were %d series, and now: %v", series, values(t, registry))
		}
		OK(t, sub.Close())
	}
	OK(t, pub.PublishTopics(ctx, []string{"b", "a", "a", "a"}, []byte("123")))
	_, err = stays.Recv(ctx)
	OK(t, err)
	for name, want := range map[string]float64{
		"out sent_messages_total": 4, "out sent_bytes_total": 20, "out disconnects_total": 20, "out links": 1, "out max_lag_messages": 3,
		"in received_messages_total": 4, "in filtered_messages_total": 1, "in endpoints": 1, "in endpoints_down": 0,
	} {
		Eventually(t, fmt.Sprint(name, " is ", want), func() bool { got, ok := values(t, registry)[name]; return ok && got == want })
	}
	if got := values(t, registry); got["in max_silence_seconds"] <= 0 && runtime.GOOS != "windows" { // whose clock is coarse
		t.Errorf("a tracked link shows no silence: %v", got)
	}
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Errorf("the linter says %v, %v", problems, err)
	}
}

func TestAnEngineHasNoHeartbeatToMiss(t *testing.T) {
	server, _ := NATS(t, "")
	sub, err := pubsub.Config{Logger: Link().Logger, Engine: nats.Engine{}}.NewSubscriber(Context(t), "nats://"+server.Addr+"/QUIET")
	OK(t, err)
	defer sub.Close()
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector("s", sub))
	if got := values(t, registry); got["s links"] != 1 || got["s max_silence_seconds"] != 0 {
		t.Error(got)
	}
}

type fixed struct{ stats pubsub.Stats }

func (f *fixed) Stats() pubsub.Stats { return f.stats }

func TestCountersNeverFall(t *testing.T) {
	socket, registry := new(fixed), prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector("s", socket))
	for _, step := range [][2]int64{{10, 10}, {4, 10}, {12, 12}} {
		socket.stats.Sent, socket.stats.Waiting = step[0], step[0]
		if got := values(t, registry); got["s sent_messages_total"] != float64(step[1]) || got["s waiting_messages"] != float64(step[0]) {
			t.Errorf("at %d: %v", step[0], got)
		}
	}
}

func awaitHealth(t *testing.T, status int, text string, sockets ...metrics.Socket) {
	t.Helper()
	Eventually(t, fmt.Sprint("the answer is ", status, " ", text), func() bool {
		w := httptest.NewRecorder()
		metrics.Health(sockets...).ServeHTTP(w, nil)
		return w.Code == status && strings.Contains(w.Body.String(), text)
	})
}

func TestHealth(t *testing.T) {
	ctx, cfg, url := Context(t), pubsub.Config{Link: Link()}, URL(t, "ws")
	first, err := cfg.NewPublisher(ctx, URL(t, "tcp"))
	OK(t, err)
	defer first.Close()
	awaitHealth(t, http.StatusOK, "ok", first) // a listener needs no peer
	sub, err := cfg.NewSubscriber(ctx, first.Addr())
	OK(t, err)
	defer sub.Close()
	OK(t, sub.Dial(ctx, url+"?password=secret"))
	awaitHealth(t, http.StatusServiceUnavailable, url+`" has no link: "dial tcp`, first, sub)
	second, err := cfg.NewPublisher(ctx, url)
	OK(t, err)
	awaitHealth(t, http.StatusOK, "ok", first, sub)
	OK(t, second.Close())
	awaitHealth(t, http.StatusServiceUnavailable, url, first, sub)
	OK(t, sub.Remove(ctx, url))
	awaitHealth(t, http.StatusOK, "ok", first, sub)
}

func TestHealthFollowsAnEngine(t *testing.T) {
	server := Redis(t)
	sub, err := pubsub.Config{Logger: Link().Logger, Engine: redis.Engine{}}.NewSubscriber(Context(t), server.URL())
	OK(t, err)
	defer sub.Close()
	awaitHealth(t, http.StatusOK, "ok", sub)
	server.Stop()
	awaitHealth(t, http.StatusServiceUnavailable, server.Addr, sub)
	OK(t, server.Start())
	awaitHealth(t, http.StatusOK, "ok", sub)
}
