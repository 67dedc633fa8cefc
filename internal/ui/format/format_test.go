package format

import "testing"

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{Number(0), "0"}, {Number(0.01234), "0.0123"}, {Number(9.996), "10.0"}, {Number(14.564), "14.6"},
		{Number(99.96), "100"}, {Number(1234567.8), "1,234,568"}, {Plain(20), "20"}, {Plain(100), "100"}, {Count(-123456), "-123,456"},
		{Seconds(0), "0 s"}, {Seconds(0.18), "180 ms"}, {Seconds(0.9999), "1 s"}, {Seconds(150), "2.5 min"}, {Seconds(86400), "24 h"},
		{Percent(0), "0%"}, {Percent(0.0001), "<0.1%"}, {Percent(0.0512), "5.1%"}, {Percent(0.9999), ">99.9%"}, {Percent(1), "100%"},
		{Printable("通义 é<'\\"), "通义 é<'\\"}, {Printable("\x1b[2J\r\n\u009b\u202e\x9b"), `\x1b[2J\r\n\u009b\u202e` + "\ufffd"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
