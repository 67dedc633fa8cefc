package server

import "go.uber.org/zap"

// maxReserve is the most descriptors that are kept from clients: for the admin
// listener, refusals, files, name lookups and an upgrade.
const maxReserve = 256

// maxDescriptors stands in for a limit that is higher or unknown.
const maxDescriptors = 1 << 20

// connectionLimits divide the descriptors, so that clients cannot use up those that
// probes and refusals need.
type connectionLimits struct {
	descriptors int
	// For each upstream. Connections to the upstream have the same limit as clients'.
	clients, excessClients int
	admin, excessAdmin     int
}

// limitConnections gives clients what was asked for, if that is not zero and there is room.
func limitConnections(descriptors, upstreams, asked int) connectionLimits {
	reserve := min(descriptors/2, maxReserve)
	clients := max((descriptors-reserve)/2/upstreams, 1)
	if asked > 0 {
		clients = min(clients, asked)
	}
	return connectionLimits{
		descriptors: descriptors,
		clients:     clients, excessClients: max(reserve/4/upstreams, 1),
		admin: max(reserve/8, 1), excessAdmin: max(reserve/16, 1),
	}
}

func (s *Server) logLimits() {
	log, message := s.log.Info, "connections are limited"
	if int(s.cfg.MaxConnections) > s.limits.clients {
		log, message = s.log.Warn, "the descriptor limit allows fewer connections than TPSPROXY_MAX_CONNECTIONS"
	}
	log(message, zap.Int("max_connections", s.limits.clients), zap.Int("descriptors", s.limits.descriptors))
}
