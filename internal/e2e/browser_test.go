//go:build unix

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	. "github.com/mangrove-sp/mangrove/internal/testkit"
	"github.com/mangrove-sp/mangrove/internal/testkit/loopback"
)

type object = map[string]any

// reply has the fields of the DevTools results that the test uses.
type reply struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value string }
}

// chromium opens a page, and returns a function that calls DevTools on it.
func chromium(t *testing.T, page string) func(method string, params object) reply {
	profile, err := os.MkdirTemp("", "chromium") //nolint:usetesting // its helpers may still write there for a moment
	OK(t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-port=0", "--window-size=760,520", "--user-data-dir=" + profile, "about:blank",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it won't start as root otherwise
	}
	cmd := exec.CommandContext(t.Context(), Need(t, "chromium", "chromium"), args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	t.Cleanup(func() { _ = os.RemoveAll(profile) })
	browser := Start(t, cmd)
	browser.Err.Await(t, "/devtools/browser/")
	conn, _, _, err := ws.Dial(Context(t), matches(t, &browser.Err, `ws://\S+/devtools/browser/\S+`, 1)[0][0])
	OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	OK(t, conn.SetDeadline(time.Now().Add(Patience)))

	session := ""
	call := func(method string, params object) reply {
		request := object{"id": 1, "method": method, "params": params}
		if session != "" {
			request["sessionId"] = session
		}
		text, _ := json.Marshal(request)
		OK(t, wsutil.WriteClientText(conn, text))
		for {
			var response struct {
				ID     int
				Result reply
			}
			text, err := wsutil.ReadServerText(conn)
			OK(t, err)
			if OK(t, json.Unmarshal(text, &response)); response.ID == 1 {
				return response.Result
			}
		}
	}
	target := call("Target.createTarget", object{"url": page}).TargetID
	session = call("Target.attachToTarget", object{"targetId": target, "flatten": true}).SessionID
	return call
}

// With SCREENSHOTS set to a folder, the test leaves a picture of the page there.
func TestBrowserLesson(t *testing.T) {
	t.Parallel()
	addr := loopback.FreeAddr()
	start(t, "13-browser %s", addr).Out.Await(t, "http://"+addr)
	call := chromium(t, "http://"+addr)
	evaluate := func(js string) string { return call("Runtime.evaluate", object{"expression": js}).Result.Value }
	shows := func(text string, times int) func() bool {
		return func() bool { return strings.Count(evaluate("document.body.innerText"), text) >= times }
	}
	Eventually(t, "the page shows markup as text", shows(`<img src=x onerror="alert(1)"> is <b>only</b> text`, 1))
	// The first is the retained one, whose number depends on how long the browser took to start.
	Eventually(t, "the feed is live", shows("tick ", 6))
	if found := evaluate(`String(document.querySelectorAll("img, b").length)`); found != "0" {
		t.Errorf("the payloads made %s elements", found)
	}
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		OK(t, os.WriteFile(filepath.Join(dir, "browser.png"), call("Page.captureScreenshot", object{}).Data, 0o600))
	}
}
