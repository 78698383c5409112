//go:build unix && released

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
)

// release is the commit of v0.1.0. These tests need it in the clone's history.
const release = "b7bf4b6"

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
}

func checkOut(t *testing.T) (dir string) {
	dir = t.TempDir()
	run(t, Need(t, "git", "git"), "archive", "-o", dir+"/source.tar", release)
	run(t, "tar", "-C", dir, "-xf", dir+"/source.tar")
	return dir
}

func TestReleasedProgramsOnThisLibrary(t *testing.T) {
	t.Parallel()
	old, programs := checkOut(t), t.TempDir()
	sources, err := filepath.Glob(old + "/examples/*/*")
	OK(t, err)
	here, err := filepath.Abs(root)
	OK(t, err)
	overlay := map[string]string{}
	for _, source := range sources {
		if strings.Contains(source, "06-slow") { // the changelog's upgrade step for gaps under Drop
			upgraded := strings.Replace(readPage(t, source), "Drop: true", "Drop: true, Link: pubsub.Link{PlainSP: true}", 1)
			OK(t, os.WriteFile(source, []byte(upgraded), 0o600))
		}
		overlay[here+strings.TrimPrefix(source, old)] = source
	}
	text, err := json.Marshal(map[string]map[string]string{"Replace": overlay})
	OK(t, err)
	OK(t, os.WriteFile(old+"/overlay.json", text, 0o600))
	run(t, "go", "build", "-overlay", old+"/overlay.json", "-o", programs, "./examples/...")
	for i, block := range blocks(t, old+"/docs/tutorial.md", "console") {
		block = strings.Replace(block, "the listener hung up …", "…", 1) // a refused peer is now told so
		t.Run(fmt.Sprint("lesson", i), func(t *testing.T) { runTranscript(t, block, programs) })
	}
	runREADME(t, old+"/README.md")
}

func TestReleasedCommandsAsPeers(t *testing.T) {
	old := checkOut(t)
	run(t, "go", "build", "-C", old, "-trimpath", "-o", old, "./cmd/...")
	input := numbered(50_000, "a", "b")
	Each(t, Wired, func(t *testing.T, url string) {
		for _, from := range [][2]string{{old, bin}, {bin, old}} {
			for _, flags := range [][2]string{{"", ""}, {"--dial", "--listen"}} {
				server := startWith(t, strings.NewReader(input), nil, "%s/pubsubdemo server --url %s %s", from[0], url, flags[0])
				client := start(t, "%s/pubsubdemo client --url %s --until-close %s", from[1], url, flags[1])
				server.Exits(t, 0)
				client.Exits(t, 0)
				sameLines(t, &client.Out, input)
			}
			server := startWith(t, strings.NewReader(input), nil, "%s/pairdemo server --url %s --stream", from[0], url)
			client := startWith(t, strings.NewReader("back\n"), nil, "%s/pairdemo client --url %s --stream", from[1], url)
			server.Exits(t, 0)
			client.Exits(t, 0)
			sameLines(t, &client.Out, input)
			sameLines(t, &server.Out, "back\n")
		}
	})
}
