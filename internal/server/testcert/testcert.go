// Package testcert makes certificates for tests.
package testcert

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"testing"
	"time"
)

// New returns a self-signed certificate for 127.0.0.1 and its key, as PEM. It is
// valid for the day before it expires.
func New(t testing.TB, expires time.Time) (chain, key string) {
	t.Helper()
	public, private, generateErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotBefore: expires.Add(-24 * time.Hour), NotAfter: expires, IPAddresses: []net.IP{{127, 0, 0, 1}}}
	leaf, signErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	secret, marshalErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(generateErr, signErr, marshalErr); err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}))
}
