package server

import (
	"fmt"
	"net/http"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/config"
)

// CheckHealth asks /healthz of the proxy with these settings on this machine. It is
// for an image that has no curl.
func CheckHealth(cfg *config.Settings) error {
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get("http://" + localAddress(string(cfg.AdminListen)) + "/healthz")
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("/healthz answered %s", reply.Status)
	}
	return nil
}
