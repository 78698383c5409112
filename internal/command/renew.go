package command

import (
	"bytes"
	"context"
	"crypto/tls"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/urfave/cli/v2"
)

// A keyPair is a certificate whose files are read again for each handshake, which costs
// little beside that, so a renewal needs no restart. It is safe for concurrent use.
type keyPair struct {
	flags   *cli.Context
	keyFlag string
	onDisk  []string // the flags that name regular files; a pipe can be read only once

	mu        sync.Mutex
	texts     map[string][]byte
	cert      *tls.Certificate
	complaint string // the last one, which is not repeated
}

func newKeyPair(c *cli.Context, texts map[string][]byte) (*keyPair, error) {
	k := &keyPair{flags: c, keyFlag: "cert", texts: texts}
	if c.IsSet("key") {
		k.keyFlag = "key"
	}
	for _, flag := range []string{"cert", "key"} {
		if info, err := os.Stat(c.String(flag)); err == nil && info.Mode().IsRegular() && fileName(c.String(flag)) != "-" {
			k.onDisk = append(k.onDisk, flag)
		}
	}
	return k, k.use(texts)
}

func (k *keyPair) use(texts map[string][]byte) error {
	cert, err := tls.X509KeyPair(texts["cert"], texts[k.keyFlag])
	if err != nil {
		return explainKeyPair(err, texts["cert"], texts[k.keyFlag], k.keyFlag)
	}
	k.texts, k.cert = texts, &cert
	return nil
}

// current keeps the last good certificate while the files are unusable, as they are
// when only one of them has been replaced.
func (k *keyPair) current() *tls.Certificate {
	k.mu.Lock()
	defer k.mu.Unlock()
	fresh, err := readPEMs(context.Background(), k.flags, k.onDisk...)
	texts := maps.Clone(k.texts)
	if maps.Copy(texts, fresh); err == nil && !maps.EqualFunc(texts, k.texts, bytes.Equal) {
		if err = k.use(texts); err == nil {
			Notef("using the renewed certificate, which is valid until %s", k.cert.Leaf.NotAfter.Format(time.DateTime+" MST"))
		}
	}
	if err == nil {
		k.complaint = ""
	} else if err.Error() != k.complaint {
		k.complaint = err.Error()
		Warnf("keeping the old certificate: %v", err)
	}
	return k.cert
}

func (k *keyPair) install(config *tls.Config) {
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return k.current(), nil }
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return k.current(), nil }
}
