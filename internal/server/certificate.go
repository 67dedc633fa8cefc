package server

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/textfile"
)

const certificateInterval = time.Second

// A certificate is what clients are shown. It follows the files of TLS_CERT and
// TLS_KEY by their content, so it does not matter how they are replaced.
type certificate struct {
	cfg    *config.Settings
	inUse  atomic.Pointer[keyPair]
	hangUp chan struct{}

	// Only the goroutine that watches uses these.
	lastSeen digest
	refused  map[digest]bool
}

type digest [sha256.Size]byte

// A keyPair is one reading of the two files.
type keyPair struct {
	tls.Certificate
	content digest
	// damage is what is wrong with the chain after the leaf, which crypto/tls lets pass.
	damage error
}

// loadCertificate returns nil if clients are served in the clear.
func loadCertificate(cfg *config.Settings) (*certificate, error) {
	switch {
	case cfg.TLSCert == "" && cfg.TLSKey == "":
		return nil, nil
	case cfg.TLSKey == "":
		return nil, cfg.Invalid("TLS_KEY", errors.New("it is needed with TPSPROXY_TLS_CERT"))
	case cfg.TLSCert == "":
		return nil, cfg.Invalid("TLS_CERT", errors.New("it is needed with TPSPROXY_TLS_KEY"))
	}
	pair, err := readKeyPair(cfg)
	if err != nil {
		return nil, err
	}
	c := &certificate{cfg: cfg, hangUp: make(chan struct{}, 1), refused: map[digest]bool{}}
	c.inUse.Store(pair)
	return c, nil
}

// readKeyPair sets the pair's content even when it fails.
func readKeyPair(cfg *config.Settings) (pair *keyPair, err error) {
	key, keyErr := textfile.ReadFile(cfg.TLSKey)
	chain, chainErr := textfile.ReadFile(cfg.TLSCert)
	pair = &keyPair{content: sha256.Sum256(bytes.Join([][]byte{key, chain}, []byte{0}))}
	if keyErr != nil {
		return pair, cfg.Invalid("TLS_KEY", keyErr)
	}
	if chainErr != nil {
		return pair, cfg.Invalid("TLS_CERT", chainErr)
	}
	if pair.Certificate, err = tls.X509KeyPair(chain, key); err != nil {
		return pair, cfg.Invalid("TLS_CERT", fmt.Errorf("with the key in TPSPROXY_TLS_KEY: %w", err))
	}
	pair.damage = chainDamage(chain, pair.Certificate.Certificate)
	return pair, nil
}

// chainDamage compares a file's text with the certificates that were decoded from it.
func chainDamage(text []byte, decoded [][]byte) error {
	begin, lastLine := []byte("-----BEGIN CERTIFICATE-----"), text[bytes.LastIndexByte(text, '\n')+1:]
	if bytes.Count(text, begin) > len(decoded) || len(lastLine) > 0 && bytes.HasPrefix(begin, lastLine) {
		return errors.New("its chain is cut short")
	}
	if _, err := x509.ParseCertificates(bytes.Join(decoded, nil)); err != nil {
		return fmt.Errorf("its chain is damaged: %w", err)
	}
	return nil
}

// flaw returns why clients are likely to refuse the pair.
func (p *keyPair) flaw(now time.Time) error {
	switch {
	case now.After(p.Leaf.NotAfter):
		return fmt.Errorf("it expired at %s", p.Leaf.NotAfter.Format(time.RFC3339))
	case now.Before(p.Leaf.NotBefore):
		return fmt.Errorf("it is not valid until %s", p.Leaf.NotBefore.Format(time.RFC3339))
	}
	return p.damage
}

// tlsConfig returns nil for a nil certificate.
func (c *certificate) tlsConfig() *tls.Config {
	if c == nil {
		return nil
	}
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &c.inUse.Load().Certificate, nil }}
}

// watch logs the certificate in use, and follows its files in the background until
// ctx ends. It does nothing for a nil certificate.
func (c *certificate) watch(ctx context.Context, log *zap.Logger) {
	if c == nil {
		return
	}
	c.use(c.inUse.Load(), time.Now(), log)
	go func() {
		ticks := time.Tick(certificateInterval)
		for {
			select {
			case <-ticks:
				c.look(time.Now(), false, log)
			case <-c.hangUp:
				c.look(time.Now(), true, log)
			case <-ctx.Done():
				return
			}
		}
	}()
}

// reload has the files read at once, without waiting for it. It does nothing for a nil certificate.
func (c *certificate) reload() {
	if c == nil {
		return
	}
	select {
	case c.hangUp <- struct{}{}:
	default: // one is already due
	}
}

// look takes up new content if it is good. Unless the files are known to be written, it
// first waits to see the same content twice, since a renewal takes several writes.
// What was refused is judged again each time, because its dates may come right.
func (c *certificate) look(now time.Time, written bool, log *zap.Logger) {
	pair, err := readKeyPair(c.cfg)
	old, settled := c.inUse.Load(), written || pair.content == c.lastSeen
	if c.lastSeen = pair.content; !settled || pair.content == old.content {
		return
	}
	if err == nil && (pair.damage != nil || old.flaw(now) == nil) {
		err = pair.flaw(now)
	}
	if err == nil {
		c.use(pair, now, log)
	} else if !c.refused[pair.content] {
		c.refused[pair.content] = true
		log.Error("a new certificate is refused, and the old one stays in use", zap.Error(err), zap.Time("expires", old.Leaf.NotAfter))
	}
}

func (c *certificate) use(pair *keyPair, now time.Time, log *zap.Logger) {
	c.inUse.Store(pair)
	clear(c.refused)
	log.Info("using a certificate", zap.String("file", c.cfg.TLSCert), zap.Time("expires", pair.Leaf.NotAfter))
	if err := pair.flaw(now); err != nil {
		log.Warn("clients may refuse the certificate", zap.Error(err))
	}
}

// register adds the gauge of the expiry. It does nothing for a nil certificate.
func (c *certificate) register(registry *prometheus.Registry) {
	if c == nil {
		return
	}
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "tpsproxy_tls_certificate_expiry_timestamp_seconds", Help: "When the certificate that clients are shown expires.",
	}, func() float64 { return float64(c.inUse.Load().Leaf.NotAfter.Unix()) }))
}
