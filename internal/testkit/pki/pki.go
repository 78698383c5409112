// Package pki makes throwaway certificates for tests, lessons and benchmarks.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// An Authority signs certificates that are good for a day on loopback.
type Authority struct {
	Pool *x509.CertPool // trusts this authority alone
	root tls.Certificate
}

// New returns a fresh authority.
func New() *Authority {
	a := &Authority{Pool: x509.NewCertPool()}
	a.root = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "throwaway authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	a.Pool.AddCert(a.root.Leaf)
	return a
}

// Issue returns a certificate for a server or a client.
func (a *Authority) Issue(name string) tls.Certificate {
	return a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    slices.Compact([]string{"localhost", name}), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	})
}

func (a *Authority) sign(template *x509.Certificate) tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	signer := a.root
	if signer.Leaf == nil {
		signer = tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
}

// must is for calls that fail only if the fixed templates above are wrong.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Write puts a new authority's ca.pem into dir, and a certificate for
// "localhost" as cert.pem and key.pem, and as both.pem.
func Write(dir string) error { return New().Write(dir, "localhost") }

// Write is the function of that name, for this authority and any name.
func (a *Authority) Write(dir, name string) error {
	leaf := a.Issue(name)
	encode := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	cert := encode("CERTIFICATE", leaf.Certificate[0])
	key := encode("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(leaf.PrivateKey.(*ecdsa.PrivateKey))))
	var err error
	for name, text := range map[string][]byte{
		"ca.pem": encode("CERTIFICATE", a.root.Certificate[0]), "cert.pem": cert, "key.pem": key, "both.pem": append(cert, key...),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	return err
}

// Load returns a configuration that serves and trusts what Write put into dir.
func Load(dir string) (*tls.Config, error) {
	cert, err := tls.LoadX509KeyPair(filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"))
	root, failed := os.ReadFile(filepath.Join(dir, "ca.pem"))
	config := &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: x509.NewCertPool(), ServerName: "localhost"}
	config.RootCAs.AppendCertsFromPEM(root)
	return config, errors.Join(err, failed)
}
