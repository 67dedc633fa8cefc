package records

import (
	"fmt"
	"time"
)

// ParseTime reads RFC 3339, and its usual relatives: with a space for the T,
// without seconds or a time of day, and without a zone, which means UTC.
func ParseTime(s string) (time.Time, error) {
	spelled := s
	if date := len(time.DateOnly); len(s) > date && s[date] == ' ' {
		spelled = s[:date] + "T" + s[date+1:]
	}
	for _, layout := range []string{
		time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly,
	} {
		if t, err := time.Parse(layout, spelled); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time such as 2026-01-02T15:04:05Z", s)
}
