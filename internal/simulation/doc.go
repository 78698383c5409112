// Package simulation tests whole sockets on a network and a clock that are
// simulated, so that thousands of faults take seconds.
package simulation
