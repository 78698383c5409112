// Package e2e has only tests: the commands, the lessons and the manual, run as
// real processes.
package e2e
