#include "models/packet/wire.h"

#include <algorithm>

namespace gradwire::packet {
namespace {

// Fires once each time that every lane has.
class Rendezvous {
 public:
  Rendezvous(size_t lanes, Action met) : counts_(lanes), met_(std::move(met)) {}

  Action arrival_of(size_t lane) {
    return [this, lane] {
      if (++counts_[lane] == *std::min_element(counts_.begin(), counts_.end())) met_();
    };
  }

 private:
  std::vector<int64_t> counts_;
  Action met_;
};

class SplitWire : public Wire {
 public:
  SplitWire(size_t lanes, Events events, const std::function<std::unique_ptr<Wire>(size_t, Events)>& make_lane)
      : sent_(lanes, std::move(events.sent)),
        began_(lanes, std::move(events.began)),
        received_(lanes, std::move(events.received)) {
    for (size_t lane = 0; lane < lanes; ++lane)
      lanes_.push_back(make_lane(lane, {sent_.arrival_of(lane), began_.arrival_of(lane), received_.arrival_of(lane)}));
  }

  void send() override {
    for (const std::unique_ptr<Wire>& lane : lanes_) lane->send();
  }
  void receive() override {
    for (const std::unique_ptr<Wire>& lane : lanes_) lane->receive();
  }

 private:
  Rendezvous sent_;
  Rendezvous began_;
  Rendezvous received_;
  std::vector<std::unique_ptr<Wire>> lanes_;
};

}  // namespace

std::unique_ptr<Wire> make_split_wire(size_t lanes, Wire::Events events,
                                      const std::function<std::unique_ptr<Wire>(size_t, Wire::Events)>& make_lane) {
  return std::make_unique<SplitWire>(lanes, std::move(events), make_lane);
}

}  // namespace gradwire::packet
