#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "io/import/hardware.h"
#include "io/import/words.h"
#include "io/quantities.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr double kMostNs3Vertices = 2e6;
constexpr double kMostNs3Links = 1e7;
constexpr size_t kMostNs3PortsOfANode = 256;

class Ns3TopologyReader {
 public:
  Ns3TopologyReader(std::string_view text, const std::string& origin) : lines_(text, origin) {}

  FabricListing read();

 private:
  enum class Role : uint8_t { kHost, kNvswitch, kSwitch };
  struct Uplink {
    int to;
    Rate rate;
  };

  int64_t read_header();
  void read_switch_ids(int nvswitches, int switches);
  template <class Parse>
  auto quantity(size_t column, const char* meaning, Parse parse) const;
  void read_link();
  void gather_nodes();

  WordLines lines_;
  FabricListing listing_;
  std::vector<Role> roles_;
  std::vector<int> numbers_;                  // Among the hosts, or among the switches.
  std::vector<std::vector<Uplink>> uplinks_;  // By host.
  Rate nvlink_rate_;
  bool has_loss_ = false;
};

int64_t Ns3TopologyReader::read_header() {
  lines_.require_next("the numbers of nodes, switches and links");
  const size_t columns = lines_.words().size();
  if (columns != 3 && columns != 6) {
    lines_.fail(
        "expected HPCC's \"nodes switches links\" or SimAI's \"nodes gpus_per_server nvswitches switches links "
        "gpu_type\"");
  }
  const bool is_simai = columns == 6;
  roles_.resize(lines_.integer(0, "the number of nodes", 2, kMostNs3Vertices));
  const int nvswitches = is_simai ? lines_.integer(2, "the number of NVSwitches", 0, kMostNs3Vertices) : 0;
  const int switches = lines_.integer(is_simai ? 3 : 1, "the number of switches", 1, kMostSwitches);
  const int64_t links = lines_.integer(is_simai ? 4 : 2, "the number of links", 1, kMostNs3Links);
  if (is_simai) {
    listing_.gpus_per_node = lines_.integer(1, "gpus_per_server", 1, kMostListedGpus);
    const std::map<std::string, std::string> gpus{
        {"a100", "a100-sxm-80gb"}, {"a800", "a800"}, {"h100", "h100-sxm"}, {"h800", "h800"}};
    const auto gpu = gpus.find(simplified(lines_.words()[5]));
    if (gpu != gpus.end()) listing_.gpu = gpu->second;
    if (gpu == gpus.end())
      listing_.assumptions.push_back("no preset is the " + quoted_excerpt(lines_.words()[5]) +
                                     "; check cluster.node.gpu");
  }
  read_switch_ids(nvswitches, switches);
  return links;
}

void Ns3TopologyReader::read_switch_ids(int nvswitches, int switches) {
  for (int seen = 0; seen < nvswitches + switches;) {
    lines_.require_next("the ids of the switches");
    for (size_t column = 0; column < lines_.words().size(); ++column, ++seen) {
      const int64_t id = lines_.integer(column, "a switch's id", 0, static_cast<double>(roles_.size() - 1));
      if (roles_[id] != Role::kHost || seen == nvswitches + switches)
        lines_.fail(fmt::format("the header announces {} switches; list each one's id once", nvswitches + switches));
      roles_[id] = seen < nvswitches ? Role::kNvswitch : Role::kSwitch;
    }
  }
  for (size_t id = 0; id < roles_.size(); ++id) {
    numbers_.push_back(static_cast<int>(roles_[id] == Role::kHost ? uplinks_.size() : listing_.switches.names.size()));
    if (roles_[id] == Role::kHost) uplinks_.emplace_back();
    if (roles_[id] == Role::kSwitch) listing_.switches.names.push_back(std::to_string(id));
  }
}

template <class Parse>
auto Ns3TopologyReader::quantity(size_t column, const char* meaning, Parse parse) const {
  const std::string& word = lines_.word(column, meaning);
  try {
    return parse(word);
  } catch (const InputError& error) {
    lines_.fail(fmt::format("{}: {}: {}", meaning, quoted_excerpt(word), error.what()));
  }
}

void Ns3TopologyReader::read_link() {
  const auto last = static_cast<double>(roles_.size() - 1);
  int64_t a = lines_.integer(0, "the link's first end", 0, last);
  int64_t b = lines_.integer(1, "the link's second end", 0, last);
  const Rate rate = quantity(2, "the rate", parse_rate);
  const double delay = quantity(3, "the delay", parse_seconds);
  has_loss_ |= lines_.number(4, "the error rate", 0, 1) > 0;
  if (rate < Rate(1e3) || rate > Rate(1e18) || delay > 10)
    lines_.fail("use 1kB/s to 1000PB/s, and a delay of at most 10 s");
  if (roles_[a] > roles_[b]) std::swap(a, b);
  if (roles_[a] == Role::kHost && roles_[b] == Role::kNvswitch) {
    nvlink_rate_ = rate;
  } else if (roles_[a] == Role::kHost && roles_[b] == Role::kSwitch) {
    uplinks_[numbers_[a]].push_back({numbers_[b], rate});
  } else if (roles_[a] == Role::kSwitch && a != b) {
    if (std::ssize(listing_.switches.cables) == kMostCables)
      lines_.fail(fmt::format("it has more than the limit of {} links between switches", kMostCables));
    listing_.switches.cables.push_back({numbers_[a], numbers_[b], rate, seconds(delay)});
  } else {
    lines_.fail(fmt::format("a link from {} to {} is not supported; join a host to a switch, or two switches", a, b));
  }
}

void Ns3TopologyReader::gather_nodes() {
  const size_t per_node = std::max(1, listing_.gpus_per_node);
  if (uplinks_.empty() || uplinks_.size() % per_node != 0)
    lines_.fail(fmt::format("its {} GPUs or hosts do not make whole nodes of {}", uplinks_.size(), per_node));
  for (size_t host = 0; host < uplinks_.size(); ++host) {
    if (host % per_node == 0) {
      listing_.switches.switch_of_port.emplace_back();
      listing_.port_rates.emplace_back();
    }
    for (const Uplink uplink : uplinks_[host]) {
      listing_.switches.switch_of_port.back().push_back(uplink.to);
      listing_.port_rates.back().push_back(uplink.rate);
    }
  }
  const size_t ports = listing_.port_rates.front().size();
  for (size_t node = 0; node < listing_.port_rates.size(); ++node) {
    if (listing_.port_rates[node].size() == ports && ports > 0 && ports <= kMostNs3PortsOfANode) continue;
    lines_.fail(fmt::format("server {} has {} links to the network and server 0 has {}; all need as many, from 1 to {}",
                            node, listing_.port_rates[node].size(), ports, kMostNs3PortsOfANode));
  }
}

FabricListing Ns3TopologyReader::read() {
  // Notes may follow the links.
  for (int64_t left = read_header(); left > 0; --left) {
    lines_.require_next(fmt::format("{} more links", left));
    read_link();
  }
  gather_nodes();
  listing_.assumptions.emplace_back(
      "it has no NICs or PCIe, so each link from a server is a NIC port, with the transport's latency in place of its "
      "delay");
  if (nvlink_rate_ > Rate()) {
    listing_.assumptions.push_back(fmt::format("NVLink runs at the GPU's own rate, not at the file's {:g} Gb/s",
                                               nvlink_rate_ / gigabits_per_second(1)));
  }
  if (has_loss_) listing_.assumptions.emplace_back("its error rates are taken as 0");
  return std::move(listing_);
}

}  // namespace

FabricListing read_ns3_topology(std::string_view text, const std::string& origin) {
  return Ns3TopologyReader(text, origin).read();
}

}  // namespace gradwire
