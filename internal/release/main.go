// Release builds the commands for Linux, macOS and Windows, and packs them with
// the manual into dist/. Run it from the root of the checkout:
//
//	go run ./internal/release v0.1.0
package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 || !regexp.MustCompile(`^v\d+\.\d+\.\d+[\w.-]*$`).MatchString(os.Args[1]) {
		log.Fatal("usage: go run ./internal/release v1.2.3")
	}
	if err := release(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func release(version string) error {
	if err := os.MkdirAll("dist", 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, system := range []string{"linux", "darwin", "windows"} {
		for _, arch := range []string{"amd64", "arm64"} {
			name, archive, err := build(version, system, arch)
			if err == nil {
				err = os.WriteFile(filepath.Join("dist", name), archive, 0o644)
			}
			if err != nil {
				return fmt.Errorf("%s/%s: %w", system, arch, err)
			}
			sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive), name)
			fmt.Println(filepath.Join("dist", name))
		}
	}
	return os.WriteFile(filepath.Join("dist", "SHA256SUMS"), sums, 0o644)
}

func build(version, system, arch string) (name string, archive []byte, err error) {
	stage, err := os.MkdirTemp("", "release")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(stage)
	name = fmt.Sprintf("mangrove-%s-%s-%s", version, system, arch)
	dir := filepath.Join(stage, name)
	err = os.CopyFS(filepath.Join(dir, "docs"), os.DirFS("docs"))
	for _, file := range []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE"} {
		text, failed := os.ReadFile(file)
		err = errors.Join(err, failed, os.WriteFile(filepath.Join(dir, file), text, 0o644))
	}
	if err != nil {
		return "", nil, err
	}

	flags := "-ldflags=-s -w -X github.com/mangrove-sp/mangrove/internal/command.version=" + version
	cmd := exec.CommandContext(context.Background(), "go", "build", "-trimpath", flags, "-o", dir, "./cmd/...")
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+arch), os.Stderr
	if err := cmd.Run(); err != nil {
		return "", nil, err
	}
	return pack(name, os.DirFS(stage), system == "windows")
}

func pack(name string, files fs.FS, asZip bool) (string, []byte, error) {
	var out bytes.Buffer
	if asZip {
		w := zip.NewWriter(&out)
		err := errors.Join(w.AddFS(files), w.Close())
		return name + ".zip", out.Bytes(), err
	}
	compressed := gzip.NewWriter(&out)
	w := tar.NewWriter(compressed)
	err := errors.Join(w.AddFS(files), w.Close(), compressed.Close())
	return name + ".tar.gz", out.Bytes(), err
}
