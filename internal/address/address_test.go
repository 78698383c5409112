package address

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	system = "linux"
	for raw, want := range map[string]Address{
		"tcp://*:5":              {Scheme: "tcp", Network: "tcp", Port: "5"},
		"tls+tcp6://[::1]:5":     {Scheme: "tls+tcp6", Network: "tcp6", TLS: true, Host: "::1", Port: "5"},
		"tcp://eth0;host:5":      {Scheme: "tcp", Network: "tcp", Source: "eth0", Host: "host", Port: "5"},
		"tcp6://[::1];[::1]:5":   {Scheme: "tcp6", Network: "tcp6", Source: "::1", Host: "::1", Port: "5"},
		"ws://host":              {Scheme: "ws", Network: "tcp", WS: true, Host: "host", Port: "80", Path: "/"},
		"wss://[::1]/a@b?c":      {Scheme: "wss", Network: "tcp", WS: true, TLS: true, Host: "::1", Port: "443", Path: "/a@b", Query: "?c"},
		"ws://host:80?token=x#y": {Scheme: "ws", Network: "tcp", WS: true, Host: "host", Port: "80", Path: "/", Query: "?token=x"},
		"ipc://relative/a b%20":  {Scheme: "ipc", Network: "unix", Path: "relative/a b%20"},
		"abstract://a%00b":       {Scheme: "abstract", Network: "unix", Path: "@a\x00b"},
	} {
		if got, err := Parse(raw); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", raw, got, err)
		}
		if got, err := Parse(want.Key()); err != nil || got.Key() != want.Key() || got.Source != want.Source {
			t.Errorf("the key of %s: got %+v, %v", raw, got, err)
		}
	}
}

func TestErrorsNameTheCauseAndNoSecret(t *testing.T) {
	system = "darwin"
	for raw, want := range map[string]string{
		"localhost:5":              "tcp://, tls+tcp://, ws://, wss://, ipc://, inproc://",
		"udp://host:5":             "tcp://, tls+tcp://, ws://, wss://, ipc://, inproc://",
		"tcp://host":               "host:port",
		"tcp://host:65536":         "host:port",
		"tcp://::1:5":              "brackets",
		"tcp://host:5/path":        "path",
		"ipc://":                   "path",
		"tcp://me:secret@host:5":   "password",
		"ws://me:se/secret@host:5": "password",
		"ws://h:x/?u=a@secret":     "password",
		"ws://me:secret?@h":        "password",
		"udp://h#secret":           "unknown scheme",
		"abstract://name":          "only Linux",
		"me:secret@host":           "no scheme",
		"http://h?password=secret": "unknown scheme",
	} {
		if _, err := Parse(raw); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", raw, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	system = "linux"
	for _, seed := range []string{"tcp://*:5", "ws://[::1]/a?b", "abstract://a%20", "tcp://a;b:1", "ipc:///x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		a, err := Parse(raw)
		if err != nil {
			return
		}
		if again, err := Parse(a.String()); err != nil || again.String() != a.String() {
			t.Fatalf("%q became %q, and then %q, %v", raw, a, again, err)
		}
	})
}
