#pragma once

#include "models/packet/wire.h"

namespace gradwire::packet {

// SwitchML's switches and workers. A wire of theirs starts and ends on one node: what it receives is the sum of what
// it and its peers on the other workers sent.
class SwitchMl {
 public:
  explicit SwitchMl(World& world);
  ~SwitchMl();

  // The workers of one tree must be given like wires in the same order.
  std::unique_ptr<Wire> make_wire(const Schedule::Connection& connection, Wire::Events events);

 private:
  class Pool;
  class Host;
  class Channel;

  World& world_;
  std::vector<std::unique_ptr<Pool>> pools_;
  std::map<std::pair<size_t, size_t>, std::unique_ptr<Host>> hosts_;  // By pool and outgoing link.
};

}  // namespace gradwire::packet
