package format

import "testing"

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{Number(0), "0"}, {Number(0.01234), "0.0123"}, {Number(9.996), "10.0"}, {Number(14.564), "14.6"},
		{Number(99.96), "100"}, {Number(1234567.8), "1,234,568"}, {Plain(20), "20"}, {Plain(100), "100"}, {Count(-123456), "-123,456"},
		{Seconds(0), "0 s"}, {Seconds(0.18), "180 ms"}, {Seconds(0.9999), "1 s"}, {Seconds(150), "2.5 min"}, {Seconds(86400), "24 h"},
		{Exact(10), "10"}, {Exact(12.55), "12.55"}, {Exact(1500), "1,500"}, {Against(9.996, 10), "9.996"}, {Against(9.5, 10), "9.50"},
		{Against(10.004, 10), "10.0"}, {Against(12.549, 12.54), "12.55"}, {Against(99.7, 100), "99.7"}, {Against(1499.9, 1500), "1499.9"},
		{SecondsAgainst(2.001, 2), "2.001 s"}, {SecondsAgainst(1.999, 2), "2 s"}, {SecondsAgainst(0.5002, 0.5), "0.5002 s"},
		{Percent(0), "0%"}, {Percent(0.0001), "<0.1%"}, {Percent(0.0512), "5.1%"}, {Percent(0.9999), ">99.9%"}, {Percent(1), "100%"},
		{Printable("通义 é<'\\"), "通义 é<'\\"}, {Printable("\x1b[2J\r\n\u009b\u202e\x9b"), `\x1b[2J\r\n\u009b\u202e` + "\ufffd"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
