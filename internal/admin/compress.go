package admin

import (
	"compress/gzip"
	"net/http"
	"slices"
	"strings"
)

// quicklyCompressed gzips at the fastest level. promhttp's own level makes a
// large scrape take half as long again, on a core that streams may be waiting for.
func quicklyCompressed(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "Accept-Encoding")
		accepted := strings.FieldsFunc(r.Header.Get("Accept-Encoding"), func(c rune) bool { return c == ',' || c == ' ' })
		if !slices.Contains(accepted, "gzip") {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Encoding", "gzip")
		zipper, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
		defer zipper.Close()
		next.ServeHTTP(zipped{w, zipper}, r)
	})
}

type zipped struct {
	http.ResponseWriter
	zipper *gzip.Writer
}

func (z zipped) Write(p []byte) (int, error) { return z.zipper.Write(p) }
