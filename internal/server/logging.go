package server

import (
	"io"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// newLogger writes JSON, or plain lines for a person at a terminal.
func newLogger(out io.Writer, level zapcore.Level, forPerson bool) *zap.Logger {
	cfg := zap.NewProductionEncoderConfig()
	cfg.EncodeTime, cfg.EncodeDuration = zapcore.RFC3339NanoTimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(cfg)
	if forPerson {
		cfg.EncodeTime = zapcore.TimeEncoderOfLayout(time.TimeOnly)
		encoder = zapcore.NewConsoleEncoder(cfg)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(out), level))
}

// rateLimited returns a logger for what can happen on every request. It lets
// through three of each message in ten seconds.
func rateLimited(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, 10*time.Second, 3, 0)
	}))
}

// httpErrors logs what net/http's servers complain of, as one message so that
// it can be rate-limited.
type httpErrors struct{ log *zap.Logger }

func (h httpErrors) Write(line []byte) (int, error) {
	h.log.Warn("a connection failed", zap.ByteString("error", line[:max(len(line)-1, 0)]))
	return len(line), nil
}
