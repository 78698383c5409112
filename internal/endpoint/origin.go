package endpoint

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// admitsOrigin admits pages from a listed origin, and from the listener's own
// port under a name that its address or its certificate gives it. The request's
// Host proves nothing, since any site can make its name resolve to us.
func (h *handshake) admitsOrigin(origin string) bool {
	if !h.s.checkOrigin || slices.ContainsFunc(h.s.Origins, func(listed string) bool {
		return listed == "*" || strings.EqualFold(strings.TrimSuffix(listed, "/"), origin)
	}) {
		return true
	}
	page, err := url.Parse(origin)
	local, overTCP := h.Kernel.LocalAddr().(*net.TCPAddr)
	if err != nil || !overTCP || cmp.Or(page.Port(), map[string]string{"http": "80", "https": "443"}[page.Scheme]) != strconv.Itoa(local.Port) {
		return false
	}
	host := strings.ToLower(page.Hostname())
	return host != "" && (local.IP.Equal(net.ParseIP(host)) || host == "localhost" && local.IP.IsLoopback() ||
		strings.EqualFold(host, h.addr.Host) || h.certifies(host))
}

// certifies reports whether the listener has shown a certificate for host. If a
// callback has picked it, the browser's own check of it must serve.
func (h *handshake) certifies(host string) bool {
	if h.tls == nil || !strings.EqualFold(h.tls.ServerName, host) {
		return false
	}
	config := h.s.TLS
	return config == nil || config.GetCertificate != nil || config.GetConfigForClient != nil ||
		slices.ContainsFunc(config.Certificates, func(c tls.Certificate) bool {
			leaf, err := x509.ParseCertificate(c.Certificate[0])
			return err == nil && leaf.VerifyHostname(host) == nil
		})
}
