// Package interop has only tests: Mangrove against stock mangos, nng and nanomsg.
package interop
