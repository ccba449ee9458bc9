// The yardstick: SimGrid's time for a 1 GiB ring all-reduce on 512 hosts of a two-level fat tree, a flow for each step.
#include <cstdio>
#include <simgrid/s4u.hpp>
#include <string>

namespace {

namespace s4u = simgrid::s4u;

constexpr int kHosts = 512;
constexpr unsigned kHostsPerLeaf = 32;
constexpr uint64_t kBytes = uint64_t{1} << 30;

void take_part(int rank) {
  s4u::Mailbox* own = s4u::Mailbox::by_name(std::to_string(rank));
  s4u::Mailbox* next = s4u::Mailbox::by_name(std::to_string((rank + 1) % kHosts));
  for (int step = 0; step < 2 * (kHosts - 1); ++step) {
    const s4u::CommPtr sending = next->put_async(&rank, kBytes / kHosts);
    own->get<int>();
    sending->wait();
  }
}

}  // namespace

int main(int argc, char** argv) {
  const s4u::Engine engine(&argc, argv);
  const auto add_host = [](s4u::NetZone* zone, const std::vector<unsigned long>& /*place*/, unsigned long id) {
    const s4u::Host* host = zone->create_host(std::to_string(id), 1e12)->seal();
    return std::pair<simgrid::kernel::routing::NetPoint*, simgrid::kernel::routing::NetPoint*>(host->get_netpoint(),
                                                                                               nullptr);
  };
  const s4u::FatTreeParams tree(2, {kHostsPerLeaf, kHosts / kHostsPerLeaf}, {1, kHostsPerLeaf}, {1, 1});
  s4u::create_fatTree_zone("fabric", nullptr, tree, {add_host, {}, {}}, 100e9 / 8, 1e-6,
                           s4u::Link::SharingPolicy::SPLITDUPLEX)
      ->seal();
  for (int rank = 0; rank < kHosts; ++rank)
    s4u::Actor::create("rank", s4u::Host::by_name(std::to_string(rank)), take_part, rank);
  engine.run();
  std::printf("simulated %.3f s\n", s4u::Engine::get_clock());
}
