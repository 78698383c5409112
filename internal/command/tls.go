package command

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mangrove-sp/mangrove/internal/textio"
)

const maxPEM = 16 << 20

func loadTLS(c *cli.Context) (*tls.Config, error) {
	if c.IsSet("key") && !c.IsSet("cert") {
		return nil, Usagef("--key needs --cert")
	}
	texts, err := readPEMs(c.Context, c, "cert", "key", "cacert")
	if err != nil {
		return nil, err
	}
	config := new(tls.Config)
	if c.IsSet("cert") {
		pair, err := newKeyPair(c, texts)
		if err != nil {
			return nil, err
		}
		pair.install(config)
	}
	if c.IsSet("cacert") { // even if it is empty, which must not turn verification off
		config.RootCAs = x509.NewCertPool()
		if config.ClientCAs = config.RootCAs; !config.RootCAs.AppendCertsFromPEM(texts["cacert"]) {
			return nil, fmt.Errorf("--cacert: %s has no PEM certificate", c.String("cacert"))
		}
	}
	return config, nil
}

// readPEMs returns the text of each flag that is set. It reads a file once,
// however many flags name it, because a pipe is empty the second time.
func readPEMs(ctx context.Context, c *cli.Context, flags ...string) (map[string][]byte, error) {
	byFlag, byFile := map[string][]byte{}, map[string][]byte{}
	for _, flag := range flags {
		if !c.IsSet(flag) {
			continue
		}
		path := fileName(c.String(flag))
		text, known := byFile[path]
		if !known {
			saved, err := ReadFile(ctx, flag, path, maxPEM)
			if err != nil {
				return nil, err
			}
			// Package pem silently skips a block that follows a byte order mark.
			if err := textio.EachLine(bytes.NewReader(saved), maxPEM, func(line []byte) error {
				text = append(append(text, line...), '\n')
				return nil
			}); err != nil {
				return nil, fmt.Errorf("--%s: %w", flag, err)
			}
		}
		byFlag[flag], byFile[path] = text, text
	}
	return byFlag, nil
}

// explainKeyPair names the causes that package tls reports as a key that is
// malformed or doesn't match.
func explainKeyPair(err error, chain, key []byte, keyFlag string) error {
	for block, rest := pem.Decode(key); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED") {
			return fmt.Errorf("--%s: the private key is encrypted; give it decrypted, as with --key <(openssl pkey -in FILE)", keyFlag)
		}
	}
	place := 0
	for block, rest := pem.Decode(chain); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		place++
		if _, mismatch := tls.X509KeyPair(pem.EncodeToMemory(block), key); mismatch == nil {
			return fmt.Errorf("--cert: the chain is in the wrong order: the key belongs to certificate %d, which must come first, before its issuers", place)
		}
	}
	return fmt.Errorf("--cert and --key: %w", err)
}
