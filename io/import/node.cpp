#include "io/import/node.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>

#include "io/files.h"
#include "io/import/hardware.h"
#include "io/node_reader.h"
#include "topologies/node.h"

namespace gradwire {
namespace {

// What a Route holds.
constexpr int kMostSwitchLevels = 3;

using Part = NodeListing::Part;
using PartKind = NodeListing::Kind;

double gigabits_in(Rate rate) { return rate / gigabits_per_second(1); }

class NodeImporter {
 public:
  explicit NodeImporter(Fields& node) : node_(node), path_(node.text("topology")), ignored_(node.list("ignore_nics")) {
    for (const std::string& index : ignored_.keys()) ignored_.text(index);
    listing_ = read_node_listing(to_utf8(read_file(path_)), path_);
    for (const std::string& assumption : listing_.assumptions) note(assumption);
  }

  NodeSpec build();

 private:
  void note(const std::string& text) { spec_.assumptions.push_back(path_ + ": " + text); }
  std::vector<int> parts_of(PartKind kind) const;
  int fixed_by_file(const char* key, size_t count);
  void read_gpu_and_cpu();
  void read_nvlink();
  void drop_ports(const std::function<bool(const Part&, const NodeListing::Port&)>& is_dropped);
  void drop_ignored_nics();
  void read_nic_rate();
  void assume_nics();
  void read_ports();
  void fill_in_links();
  void note_narrow_uplinks();
  void build_tree();

  Fields& node_;
  std::string path_;
  Fields& ignored_;
  NodeListing listing_;
  NodeSpec spec_;
  NodeWiring wiring_;
};

std::vector<int> NodeImporter::parts_of(PartKind kind) const {
  std::vector<int> parts;
  for (int part = 0; part < std::ssize(listing_.parts); ++part) {
    if (listing_.parts[part].kind == kind) parts.push_back(part);
  }
  std::ranges::stable_sort(parts, {}, [&](int part) { return listing_.parts[part].order; });
  return parts;
}

int NodeImporter::fixed_by_file(const char* key, size_t count) {
  const auto given = static_cast<size_t>(node_.integer(key, {0, 1024}, count));
  if (given != count) note(fmt::format("it makes cluster.node.{} {}, not {}", key, count, given));
  node_.record(key, count);
  return static_cast<int>(count);
}

void NodeImporter::read_gpu_and_cpu() {
  spec_.gpu = read_gpu(node_, listing_.gpu);
  if (!node_.has("gpu") && listing_.gpu_is_guess) {
    note(fmt::format("it names no known GPU; assumed {} (set --gpu or cluster.node.gpu)", listing_.gpu));
  } else if (!listing_.gpu_is_guess && spec_.gpu.name != listing_.gpu) {
    note(fmt::format("its GPU is {}, but cluster.node.gpu says {}, which is used", listing_.gpu, spec_.gpu.name));
  }
  spec_.gpus = fixed_by_file("gpus", parts_of(PartKind::kGpu).size());
  if (!node_.has("cpu") && !listing_.cpu) note("it names no CPU maker; assumed intel (set cluster.node.cpu)");
  spec_.cpu = read_cpu(node_, listing_.cpu.value_or(CpuVendor::kIntel));
  spec_.gpu_direct = node_.boolean("gpu_direct", listing_.gpu_direct);
  if (!spec_.gpu_direct && !node_.has("gpu_direct"))
    note("its GPUs have gdr=\"0\", so the NICs go through host memory (set cluster.node.gpu_direct)");
}

void NodeImporter::read_nvlink() {
  if (!listing_.interconnect || node_.has("interconnect")) {
    spec_.interconnect = read_interconnect(node_, spec_);
    if (!node_.has("interconnect")) {
      note(fmt::format("it lists no NVLinks; assumed {}, as is usual for the GPU (set cluster.node.interconnect)",
                       interconnect_names()[static_cast<size_t>(spec_.interconnect)]));
    } else if (listing_.interconnect && spec_.interconnect != listing_.interconnect) {
      note("its NVLinks differ from cluster.node.interconnect, which is used");
    }
    if (spec_.interconnect != listing_.interconnect) return;
  }
  spec_.interconnect = node_.choice<Interconnect>("interconnect", interconnect_names(), listing_.interconnect);
  if (spec_.interconnect != Interconnect::kPcie && spec_.gpu.nvlinks == 0)
    node_.fail("gpu", fmt::format("{} has NVLinks, but {} has none; name the GPU that it has", path_, spec_.gpu.name));
  wiring_.direct_nvlinks = listing_.direct_nvlinks;
  if (listing_.nvswitch_links == 0 || listing_.nvswitch_links == spec_.gpu.nvlinks) return;
  note(fmt::format("it gives each GPU {} NVLinks, which is used, where {} has {}", listing_.nvswitch_links,
                   spec_.gpu.name, spec_.gpu.nvlinks));
  spec_.gpu.nvlinks = listing_.nvswitch_links;
}

// A card that loses all its ports becomes an empty switch, which is pruned later.
void NodeImporter::drop_ports(const std::function<bool(const Part&, const NodeListing::Port&)>& is_dropped) {
  for (Part& card : listing_.parts) {
    if (card.kind != PartKind::kNic) continue;
    const bool is_gone =
        card.ports.empty() ? is_dropped(card, {})
                           : std::erase_if(card.ports, [&](const auto& port) { return is_dropped(card, port); }) > 0 &&
                                 card.ports.empty();
    if (is_gone) card.kind = PartKind::kSwitch;
  }
}

void NodeImporter::drop_ignored_nics() {
  Names known;
  for (const int card : parts_of(PartKind::kNic)) {
    if (!listing_.parts[card].name.empty()) known.push_back(listing_.parts[card].name);
    for (const NodeListing::Port& port : listing_.parts[card].ports) known.push_back(port.name);
  }
  for (const std::string& index : ignored_.keys()) {
    const std::string& name = known.at(ignored_.choice<size_t>(index, known));
    drop_ports([&](const Part& card, const NodeListing::Port& port) { return card.name == name || port.name == name; });
  }
}

// All ports have one rate here: the one that carries the most.
void NodeImporter::read_nic_rate() {
  std::map<Rate, Rate> sums;
  for (const Part& part : listing_.parts) {
    for (const NodeListing::Port& port : part.ports) sums[port.rate] += port.rate;
  }
  const Rate listed =
      sums.empty() ? Rate() : std::ranges::max_element(sums, {}, [](auto sum) { return sum.second; })->first;
  drop_ports([&](const Part& /*card*/, const NodeListing::Port& port) {
    const bool differs = port.rate > Rate() && port.rate != listed;
    if (differs)
      note(fmt::format("{} is left out, as it runs at {:g} Gb/s and most at {:g}", port.name, gigabits_in(port.rate),
                       gigabits_in(listed)));
    return differs;
  });
  spec_.nic_rate =
      node_.rate("nic_rate", listed > Rate() ? listed : gigabits_per_second(100 << (std::max(3, spec_.pcie_gen) - 3)));
  if (listed == Rate() && !node_.has("nic_rate")) {
    note(fmt::format("it gives no NIC rate; assumed {:g} Gb/s (set --nic-rate or cluster.node.nic_rate)",
                     gigabits_in(spec_.nic_rate)));
  } else if (listed > Rate() && listed != spec_.nic_rate) {
    note(fmt::format("its NICs run at {:g} Gb/s, but cluster.node.nic_rate says {:g}, which is used",
                     gigabits_in(listed), gigabits_in(spec_.nic_rate)));
  }
}

void NodeImporter::assume_nics() {
  const std::vector<int> gpus = parts_of(PartKind::kGpu);
  const int64_t nics = node_.integer("nics", {0, 256}, 1);
  for (int nic = 0; nic < nics; ++nic)
    listing_.parts.push_back({PartKind::kNic, listing_.parts[gpus[nic * gpus.size() / nics]].parent, "", 0, 0, nic});
  note(fmt::format("it lists no NICs; assumed {}, beside the GPUs (set cluster.node.nics)", nics));
}

void NodeImporter::read_ports() {
  const std::vector<int> cards = parts_of(PartKind::kNic);
  const auto lists_ports = [&](int card) { return !listing_.parts[card].ports.empty(); };
  size_t usual = 1;
  if (!cards.empty() && std::ranges::none_of(cards, lists_ports)) {
    const size_t given = node_.integer("nics", {0, 256}, cards.size());
    if (given > 0 && given % cards.size() == 0) usual = given / cards.size();
    if (!node_.has("nics"))
      note(fmt::format("each of its {} NICs is taken as a card with one port (set cluster.node.nics)", cards.size()));
  }
  std::vector<size_t> counts;
  for (const int card : cards) {
    const Part& part = listing_.parts[card];
    counts.push_back(part.ports.empty() ? usual : part.ports.size());
    for (size_t port = 0; port < counts.back(); ++port) {
      wiring_.card_of_port.push_back(static_cast<int>(counts.size()) - 1);
      wiring_.port_names.push_back(part.ports.empty() ? part.name : part.ports[port].name);
    }
  }
  if (wiring_.card_of_port.size() > 256) node_.fail("topology", "it has more than the limit of 256 NIC ports");
  spec_.nics = fixed_by_file("nics", wiring_.card_of_port.size());
  const bool are_alike = !counts.empty() && std::ranges::count(counts, counts.front()) == std::ssize(counts);
  spec_.ports_per_card = fixed_by_file("ports_per_card", are_alike ? counts.front() : 1);
}

void NodeImporter::fill_in_links() {
  const int listed = listing_.parts[parts_of(PartKind::kGpu).front()].generation;
  spec_.pcie_gen = node_.integer("pcie_gen", {1, 7}, listed > 0 ? listed : spec_.gpu.pcie_gen);
  const bool is_overridden = listed > 0 && listed != spec_.pcie_gen;
  if (is_overridden)
    note(fmt::format("it has PCIe {}, but cluster.node.pcie_gen says {}, which is used", listed, spec_.pcie_gen));
  const auto is_unrated = [](const Part& part) {
    return part.kind != PartKind::kCpu && (part.generation == 0 || part.lanes == 0);
  };
  if (std::ranges::any_of(listing_.parts, is_unrated))
    note(fmt::format("where it gives no speed or width, a link is taken as PCIe {} x16 (set cluster.node.pcie_gen)",
                     spec_.pcie_gen));
  for (Part& part : listing_.parts) {
    if (part.generation == 0 || is_overridden) part.generation = spec_.pcie_gen;
    if (part.lanes == 0) part.lanes = 16;
  }
}

void NodeImporter::note_narrow_uplinks() {
  const PcieSlot gpu = wiring_.gpus.front();
  const auto is_narrow = [&](const PcieSlot& slot) { return pcie_rate(slot) < pcie_rate(gpu); };
  const auto narrow = std::ranges::find_if(wiring_.switches, is_narrow);
  if (narrow == wiring_.switches.end()) return;
  note(fmt::format("{} switches have a slower uplink than a GPU's, such as PCIe {} x{}; that is taken as written",
                   std::ranges::count_if(wiring_.switches, is_narrow), narrow->generation, narrow->lanes));
}

// What leads to no GPU or NIC is left out, and a switch that leads to one thing alone becomes part of its link.
void NodeImporter::build_tree() {
  std::vector<Part>& parts = listing_.parts;
  std::vector<int> branches(parts.size());
  for (size_t index = parts.size(); index-- > 0;) {
    const bool is_used = parts[index].kind >= PartKind::kGpu || branches[index] > 0;
    if (is_used && parts[index].parent >= 0) ++branches[parts[index].parent];
  }
  std::vector<int> vertices(parts.size(), -1);
  int sockets = 0;
  for (const int cpu : parts_of(PartKind::kCpu)) vertices[cpu] = branches[cpu] > 0 ? sockets++ : -1;
  const auto slot_of = [&](int index) {
    PcieSlot slot{0, parts[index].generation, parts[index].lanes};
    for (index = parts[index].parent; vertices[index] < 0; index = parts[index].parent) {
      const PcieSlot above{0, parts[index].generation, parts[index].lanes};
      if (pcie_rate(above) < pcie_rate(slot)) slot = above;
    }
    slot.parent = vertices[index];
    return slot;
  };
  std::vector<int> levels(sockets);
  for (int index = 0; index < std::ssize(parts); ++index) {
    if (parts[index].kind != PartKind::kSwitch || branches[index] < 2) continue;
    wiring_.switches.push_back(slot_of(index));
    vertices[index] = static_cast<int>(levels.size());
    levels.push_back(levels[wiring_.switches.back().parent] + 1);
    if (levels.back() > kMostSwitchLevels)
      node_.fail("topology", fmt::format("its PCIe switches branch more than the limit of {} deep", kMostSwitchLevels));
  }
  for (const int gpu : parts_of(PartKind::kGpu)) wiring_.gpus.push_back(slot_of(gpu));
  for (const int card : parts_of(PartKind::kNic)) wiring_.cards.push_back(slot_of(card));
  spec_.sockets = fixed_by_file("sockets", sockets);
  spec_.pcie_switches = fixed_by_file("pcie_switches", wiring_.switches.size());
}

NodeSpec NodeImporter::build() {
  read_gpu_and_cpu();
  read_nvlink();
  drop_ignored_nics();
  if (parts_of(PartKind::kNic).empty()) assume_nics();
  fill_in_links();
  read_nic_rate();
  read_ports();
  build_tree();
  note_narrow_uplinks();
  spec_.wiring = std::move(wiring_);
  return std::move(spec_);
}

}  // namespace

NodeSpec read_imported_node(Fields& node) { return NodeImporter(node).build(); }

Transport usual_transport(const Json& cluster) {
  const Json::json_pointer topology("/node/topology");
  if (cluster.contains("transport") || !cluster.contains(topology) || !cluster[topology].is_string())
    return Transport::kInfiniband;
  const std::string path = cluster[topology];
  return read_node_listing(to_utf8(read_file(path)), path).has_only_sockets ? Transport::kSocket
                                                                            : Transport::kInfiniband;
}

}  // namespace gradwire
