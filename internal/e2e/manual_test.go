//go:build unix

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
)

func readPage(t *testing.T, page string) string {
	if !filepath.IsAbs(page) {
		page = filepath.Join(root, page)
	}
	text, err := os.ReadFile(page)
	OK(t, err)
	return string(text)
}

// blocks returns a page's fenced blocks of one language.
func blocks(t *testing.T, page, language string) (found []string) {
	for _, m := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(readPage(t, page), -1) {
		found = append(found, m[1])
	}
	if len(found) == 0 {
		t.Fatalf("%s has no %s blocks", page, language)
	}
	return found
}

// runTranscript runs the "$ " lines of a console block in one shell, and compares
// their stdout with its other lines, in which "…" stands for anything.
func runTranscript(t *testing.T, block, programs string) {
	var script, pattern strings.Builder
	for line := range strings.Lines(block) {
		if command, ok := strings.CutPrefix(line, "$ "); ok {
			script.WriteString(command)
		} else if line == "…\n" {
			pattern.WriteString("(?:.*\n)*?")
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*"))
		}
	}
	// The programs are built already, and fixed ports may be in use.
	text := regexp.MustCompile(`go run \./\w+/`).ReplaceAllString(script.String(), "")
	text = regexp.MustCompile(`pubsubdemo (server|client)`).ReplaceAllString(text, "$0 --url tcp://"+loopback.FreeAddr())
	text = regexp.MustCompile(`pairdemo (server|client)`).ReplaceAllString(text, "$0 --url tcp://"+loopback.FreeAddr())
	if strings.Contains(text, "localhost:6379") {
		text = strings.ReplaceAll(text, "localhost:6379", Redis(t).Addr)
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", text+"wait")
	cmd.Dir, cmd.Env = root, append(os.Environ(), "PATH="+programs+":"+os.Getenv("PATH"))
	shell := Start(t, cmd)
	if shell.Exits(t, 0); !regexp.MustCompile(`\A` + pattern.String() + `\z`).MatchString(shell.Out.String()) {
		t.Errorf("the manual shows:\n%s\nand the output is:\n%s", block, &shell.Out)
	}
}

func TestTranscripts(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"README.md", "docs/tutorial.md", "docs/commands.md", "docs/store.md", "docs/feeds.md"} {
		for i, block := range blocks(t, page, "console") {
			t.Run(fmt.Sprint(filepath.Base(page), i), func(t *testing.T) {
				t.Parallel()
				runTranscript(t, block, bin)
			})
		}
	}
}

func TestTheTutorialRunsEveryLesson(t *testing.T) {
	lessons, err := filepath.Glob(filepath.Join(root, "examples", "*", "*.go"))
	OK(t, err)
	for _, source := range lessons {
		_, _ = os.Stat(source) // so that the test cache depends on it
		Mentions(t, readPage(t, "docs/tutorial.md"), "go run ./examples/"+filepath.Base(filepath.Dir(source)))
	}
}

func TestTheTutorialsTestPasses(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "own_test.go")
	const imports = `package own; import ("context"; "errors"; "testing"; "testing/synctest"; "time"; "github.com/mangrove-sp/mangrove/pubsub")` + "\n"
	OK(t, os.WriteFile(file, []byte(imports+blocks(t, "docs/tutorial.md", "go")[0]), 0o600))
	test := Start(t, exec.CommandContext(t.Context(), "go", "test", "-C", root, "-vet=off", "-v", file))
	test.Exits(t, 0)
	Mentions(t, &test.Out, "--- PASS: TestSilence")
}

func TestREADMEPrograms(t *testing.T) {
	t.Parallel()
	runREADME(t, "README.md")
}

func runREADME(t *testing.T, page string) {
	addr := loopback.FreeAddr()
	var programs []*Process
	for _, source := range blocks(t, page, "go") {
		file := filepath.Join(t.TempDir(), "main.go")
		OK(t, os.WriteFile(file, []byte(strings.ReplaceAll(source, "127.0.0.1:56565", addr)), 0o600))
		Start(t, exec.CommandContext(t.Context(), "go", "build", "-C", root, "-ldflags=-s -w", "-o", file+".exe", file)).Exits(t, 0)
		programs = append(programs, Start(t, exec.CommandContext(t.Context(), file+".exe")))
	}
	programs[0].Exits(t, 0)
	programs[1].Out.Await(t, "Weather: sunny\n")
}

func TestLinksInTheManual(t *testing.T) {
	pages, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	OK(t, err)
	for _, page := range append(pages, root+"/README.md", root+"/CONTRIBUTING.md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[#)]`).FindAllStringSubmatch(readPage(t, strings.TrimPrefix(page, root+"/")), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}

func TestLibraryUsersLinkOnlyWhatTheyImport(t *testing.T) {
	t.Parallel()
	list := Start(t, exec.CommandContext(t.Context(), "go", "list", "-C", root, "-deps", "./pubsub", "./pair", "./pipeline", "./reqrep", "./batch", "./workers", "./transport"))
	list.Exits(t, 0)
	matches(t, &list.Out, "mangos/v3$", 1)
	matches(t, &list.Out, "redis|nats|urfave|prometheus|^testing$", 0)
}
