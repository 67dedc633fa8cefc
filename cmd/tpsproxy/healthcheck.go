package main

import (
	"fmt"
	"io"
	"net/http"
	"time"
)

// runHealthcheck is for an image that has no curl.
func runHealthcheck(p *process, args []string) error {
	cfg, err := loadSettings("tpsproxy healthcheck", p, args, nil, func(w io.Writer) {
		fmt.Fprintln(w, "Usage: tpsproxy healthcheck [-admin-listen ADDRESS]\n\n"+
			"Asks /healthz of the proxy at TPSPROXY_ADMIN_LISTEN, and exits 0 if it is alive.")
	})
	if err != nil {
		return err
	}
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
