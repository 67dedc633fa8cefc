package load

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// A StatusError is a reply other than 200.
type StatusError struct {
	Status int
	// Message is the server's own explanation.
	Message string
}

func (e *StatusError) Error() string {
	status := strings.TrimSpace(fmt.Sprintf("%d %s", e.Status, http.StatusText(e.Status)))
	if e.Message == "" {
		return status
	}
	return fmt.Sprintf("%s: %.200q", status, e.Message)
}

func newStatusError(reply *http.Response) *StatusError {
	body, _ := io.ReadAll(io.LimitReader(reply.Body, 4<<10)) // the status is enough
	var nested struct {
		Error struct{ Message string }
	}
	var flat struct{ Error, Message string }
	_, _ = json.Unmarshal(body, &nested), json.Unmarshal(body, &flat) // at most one fits
	return &StatusError{reply.StatusCode, cmp.Or(nested.Error.Message, flat.Error, flat.Message, strings.TrimSpace(string(body)))}
}
