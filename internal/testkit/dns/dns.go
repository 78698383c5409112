// Package dns is a name server within the process, for tests of names that change.
package dns

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
)

// A Server is safe for concurrent use. The zero value knows no name.
type Server struct{ records sync.Map }

type record struct {
	code  dnsmessage.RCode
	addrs []string
}

// Set gives a name these IPv4 addresses. With none, the name doesn't exist.
func (s *Server) Set(name string, addrs ...string) {
	if s.records.Store(name+".", record{addrs: addrs}); len(addrs) == 0 {
		s.records.Delete(name + ".")
	}
}

// Fail makes lookups of a name fail, as they do when a server is in trouble.
func (s *Server) Fail(name string) {
	s.records.Store(name+".", record{code: dnsmessage.RCodeServerFailure})
}

// Resolver returns one that asks only this server, and sends nothing to the network.
func (s *Server) Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go s.answer(ours)
		return theirs, nil
	}}
}

// answer serves one query, framed as on TCP.
func (s *Server) answer(c net.Conn) {
	defer c.Close()
	var size uint16
	var m dnsmessage.Message
	if binary.Read(c, binary.BigEndian, &size) != nil {
		return
	}
	if query, err := io.ReadAll(io.LimitReader(c, int64(size))); err != nil || m.Unpack(query) != nil {
		return
	}
	q := m.Questions[0]
	found, _ := s.records.Load(q.Name.String())
	r, known := found.(record)
	if m.Response, m.Authoritative, m.RCode = true, true, r.code; !known {
		m.RCode = dnsmessage.RCodeNameError
	}
	for i := 0; i < len(r.addrs) && q.Type == dnsmessage.TypeA; i++ {
		m.Answers = append(m.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: netip.MustParseAddr(r.addrs[i]).As4()},
		})
	}
	reply, _ := m.Pack() // it is the query with plain records
	_, _ = c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}
