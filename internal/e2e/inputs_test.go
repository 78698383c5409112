//go:build unix

package e2e

import (
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

func TestAClientThatFiltersOutEverythingSaysSoWhileItRuns(t *testing.T) {
	t.Parallel()
	url := URL(t, "tcp")
	r, log := pipe(t)
	startWith(t, r, nil, "pubsubdemo server --url %s", url)
	client := start(t, "pubsubdemo client --url %s --topic weather --count 1", url)
	Write(t, log, []byte("Wétter\x1b[2J|1\nFinance|2\n"))
	client.Err.Await(t, `filtered out everything so far (2 messages); the first has the topic "Wétter\x1b[2J"`)
	Write(t, log, []byte("Finance|3\nweather|4\n"))
	client.Exits(t, 0)
	sameLines(t, &client.Out, "weather|4\n")
	matches(t, &client.Err, "filtered out", 1)
}

func TestPEMFromAPipe(t *testing.T) {
	t.Parallel()
	read := func(name string) string { return readPage(t, filepath.Join(bin, name)) }
	cert, key, ca := read("cert.pem"), read("key.pem"), read("ca.pem")
	encrypted := func(kind string, headers map[string]string) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Headers: headers, Bytes: []byte("ciphertext")}))
	}
	const loaded = "timed out" // waiting for a peer
	for _, c := range []struct{ flags, text, says string }{
		{"--cert /dev/fd/3", cert + key, loaded},
		{"--cert /dev/fd/3 --key /dev/fd/3 --cacert /dev/fd/3", cert + ca + key, loaded},
		{"--cert - --key /dev/stdin", cert + key, loaded},
		{"--cert -", strings.ReplaceAll("\ufeff"+cert+"\ufeff"+key, "\n", "\r\n"), loaded},
		{"--cert -", ca + cert + key, "wrong order: the key belongs to certificate 2"},
		{"--cert -", ca + key, "does not match"},
		{"--cert -", cert + encrypted("ENCRYPTED PRIVATE KEY", nil), "--cert: the private key is encrypted"},
		{"--cert cert.pem --key -", encrypted("EC PRIVATE KEY", map[string]string{"Proc-Type": "4,ENCRYPTED"}), "--key: the private key is encrypted"},
	} {
		for _, line := range []string{"pubsubdemo server --data x", "pairdemo server"} {
			r, w := pipe(t)
			Write(t, w, []byte(c.text))
			OK(t, w.Close())
			words := strings.Fields(line + " --timeout 1ms --url tls+tcp://127.0.0.1:0 " + c.flags)
			cmd := exec.CommandContext(t.Context(), filepath.Join(bin, words[0]), words[1:]...)
			cmd.Dir, cmd.Stdin, cmd.ExtraFiles = bin, r, []*os.File{r}
			server := Start(t, cmd)
			server.Exits(t, 1)
			Mentions(t, &server.Err, c.says)
		}
	}
}
