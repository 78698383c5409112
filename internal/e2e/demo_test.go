//go:build unix

package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/procstat"
)

func TestDemoTwiceAtOnce(t *testing.T) {
	t.Parallel()
	for _, demo := range []*Process{start(t, "pubsubdemo --interval 0"), start(t, "pubsubdemo --interval 0")} {
		demo.Exits(t, 0)
		for prefix, topics := range map[string][]string{
			"server sent": {"Technology", "Weather", "Finance"},
			"C1 received": {"Technology"}, "C2 received": {"Technology", "Weather"}, "C3 received": {"Finance"},
		} {
			for i, line := range matches(t, &demo.Out, "^"+prefix+" (.*)$", 5*len(topics)) {
				if want := fmt.Sprintf("%s|news %d", topics[i%len(topics)], i/len(topics)+1); line[1] != want {
					t.Errorf("%s %s, want %s", prefix, line[1], want)
				}
			}
		}
		matches(t, &demo.Out, `^C1 +\d+ +Technology +15 +10 +5\nC2 +\d+ +Technology, Weather +15 +5 +10\nC3 +\d+ +Finance +15 +10 +5$`, 1)
	}
}

func TestDemoThatExpectsTooMuch(t *testing.T) {
	t.Parallel()
	demo := start(t, "pubsubdemo --interval 0 --expect 6")
	demo.Exits(t, 1)
	Mentions(t, &demo.Err, "C2 is missing 1 of 6 on Technology and 1 of 6 on Weather", "C3 (pid")
}

func slowDemo(t *testing.T) (demo *Process, children []int) {
	NeedLinux(t)
	demo = start(t, "pubsubdemo --interval 1h")
	demo.Out.Await(t, "C2 received")
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", demo.Process.Pid))
	OK(t, err)
	for _, thread := range threads {
		list, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/children", demo.Process.Pid, thread.Name()))
		if err != nil {
			t.Skip("this kernel doesn't list a process's children")
		}
		for field := range strings.FieldsSeq(string(list)) {
			pid, _ := strconv.Atoi(field)
			children = append(children, pid)
		}
	}
	if len(children) != 3 {
		t.Fatalf("the demo's children are %v", children)
	}
	return demo, children
}

func allGone(t *testing.T, pids []int) {
	for _, pid := range pids {
		Eventually(t, "the child has exited", func() bool {
			state := procstat.State(pid)
			return state == "" || state == "Z"
		})
	}
}

func TestAKilledDemoLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	demo, children := slowDemo(t)
	demo.Kill()
	allGone(t, children)
}

func TestDemoNamesAChildThatDied(t *testing.T) {
	t.Parallel()
	demo, children := slowDemo(t)
	OK(t, syscall.Kill(children[1], syscall.SIGKILL))
	demo.Exits(t, 1)
	Mentions(t, &demo.Err, fmt.Sprintf("(pid %d) failed: signal: killed", children[1]))
	allGone(t, children)
}
