package server

import "go.uber.org/zap"

// logUnknown comes before the settings are validated, since a misspelt name may be why they fail.
func (s *Server) logUnknown() {
	for _, u := range s.cfg.Unknown() {
		s.log.Warn("an unknown variable is ignored",
			zap.String("variable", u.Variable), zap.String("source", string(u.Source)), zap.String("nearest", u.Nearest))
	}
}

// logSettings leaves out the settings that have no value.
func (s *Server) logSettings() {
	var fields []zap.Field
	for _, setting := range s.cfg.InForce() {
		if setting.Value != "" {
			fields = append(fields, zap.String(setting.Name, setting.Value))
		}
	}
	s.log.Info("settings in force", fields...)
}
