// Package deploy tests the Dockerfile and the files under deploy with the
// programs that read them.
package deploy
