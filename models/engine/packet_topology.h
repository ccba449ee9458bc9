#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "models/aggregation/switchml.h"
#include "topologies/cluster.h"

namespace gradwire {

// The switches, links and pools of a packet schedule: as much of the fabric as its routes use.
class PacketTopology {
 public:
  struct RouteRecord {
    std::string text;  // A route, as the schedule spells it.
    Duration flight;
  };

  // Links carry `efficiency` of their rate, and each takes `hop` to cross.
  PacketTopology(const Cluster& cluster, Bytes switch_buffer, Duration hop, double efficiency);

  Rate port_rate() const { return port_rate_; }
  RouteRecord route(Port from, Port to, uint64_t flow_hash);
  // Puts SwitchML's switches over these ports. Returns each one's two routes and pool, as its flow spells them.
  std::vector<std::string> add_aggregation_tree(std::span<const Port> workers, const SwitchMlSpec& spec);

  const std::string& text() const { return text_; }
  const std::vector<std::string>& link_names() const { return names_; }

 private:
  struct Link {
    size_t number;
    Duration delay;
    int owner;
    int reaches = -1;
  };

  int add_switch(double switches = 1);
  Link add_link(std::string name, Rate rate, Duration delay, int owner);
  int leaf_switch(Port port);
  int switch_before(const Route& route, size_t hop, Port from, Port to);
  size_t worker_link(ResourceId link, Rate most, int owner);

  const Cluster& cluster_;
  Bytes switch_buffer_;
  Duration hop_;
  double efficiency_;
  Rate port_rate_;
  std::string text_;
  std::vector<std::string> names_;
  std::map<ResourceId, Link> links_;
  std::map<int, int> leaves_;
  int switch_count_ = 0;
  int pool_count_ = 0;
};

}  // namespace gradwire
