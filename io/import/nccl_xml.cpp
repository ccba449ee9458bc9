#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <pugixml.hpp>
#include <set>

#include "io/import/hardware.h"
#include "io/import/words.h"
#include "io/quantities.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr int kDeepestXml = 32;

// PCI device ids.
std::string gpu_with_id(const std::string& id) {
  const std::map<std::string, std::string> models{{"0x1db1", "v100-sxm-16gb"},
                                                  {"0x1db5", "v100-sxm-32gb"},
                                                  {"0x1db8", "v100-sxm-32gb"},
                                                  {"0x1eb8", "t4"},
                                                  {"0x20b0", "a100-sxm-40gb"},
                                                  {"0x20b2", "a100-sxm-80gb"},
                                                  {"0x20f1", "a100-pcie-40gb"},
                                                  {"0x20b5", "a100-pcie-80gb"},
                                                  {"0x26b9", "l40s"},
                                                  {"0x2684", "rtx-4090"},
                                                  {"0x2330", "h100-sxm"},
                                                  {"0x2324", "h800"},
                                                  {"0x2335", "h200"},
                                                  {"0x2342", "gh200"},
                                                  {"0x2901", "b200"},
                                                  {"0x2941", "gb200"},
                                                  {"0x2331", "h100-pcie"},
                                                  {"0x2321", "h100-nvl"},
                                                  {"0x2329", "h20"},
                                                  {"0x20f3", "a800"},
                                                  {"0x2237", "a10g"},
                                                  {"0x27b8", "l4"},
                                                  {"0x26ba", "l20"},
                                                  {"0x2b85", "rtx-5090"},
                                                  {"0x2bb1", "rtx-pro-6000"},
                                                  {"0x2bb5", "rtx-pro-6000"},
                                                  {"0x3182", "b300"},
                                                  {"0x31c2", "gb300"}};
  const auto found = models.find(id);
  return found == models.end() ? "" : found->second;
}

std::string gpu_like(int sm_version, int pcie_generation) {
  if (sm_version == 0) sm_version = pcie_generation <= 3 ? 70 : (pcie_generation == 4 ? 80 : 90);
  // The newest first. None is a GeForce, since a guess should not take away P2P and GPUDirect.
  const std::vector<std::pair<int, std::string>> usual{{120, "rtx-pro-6000"}, {103, "b300"}, {100, "b200"},
                                                       {90, "h100-sxm"},      {89, "l40s"},  {86, "a10g"},
                                                       {80, "a100-sxm-40gb"}, {75, "t4"}};
  const auto found = std::ranges::find_if(usual, [&](const auto& gpu) { return sm_version >= gpu.first; });
  return found == usual.end() ? "v100-sxm-32gb" : found->second;
}

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

// Bridges, tunnels and the ends of containers' cables. They claim a speed, but lead to no other node.
bool is_virtual_interface(pugi::xml_node net) {
  const std::string_view name = net.attribute("name").value();
  return name == "lo" ||
         starts_with_any(name, {"docker", "br-", "veth", "virbr", "vnet", "cni", "cali", "cilium", "flannel", "kube-",
                                "lxc", "lxd", "podman", "tun", "tap", "vxlan", "tailscale", "wg"});
}

// NCCL's own sockets allow so many connections, and never GPUDirect.
bool is_socket_interface(pugi::xml_node net) {
  const std::string_view name = net.attribute("name").value();
  const bool is_ip_over_ib =
      name.size() > 2 && name.starts_with("ib") && std::isdigit(static_cast<unsigned char>(name[2])) != 0;
  const bool is_kernel_name = is_ip_over_ib || is_virtual_interface(net) ||
                              starts_with_any(name, {"eth", "en", "em", "bond", "team", "br", "wl"});
  return is_kernel_name && net.attribute("maxconn").as_int(65536) == 65536 && net.attribute("gdr").as_int() == 0;
}

class NcclXmlReader {
 public:
  NcclXmlReader(std::string_view text, const std::string& origin) : text_(text), origin_(origin) {}

  NodeListing read();

 private:
  using Kind = NodeListing::Kind;

  [[noreturn]] void fail(ptrdiff_t offset, const std::string& reason) const;
  int integer(pugi::xml_node element, const char* name, int most, int fallback = 0) const;
  int add_part(pugi::xml_node element, Kind kind, int parent);
  void read_children(pugi::xml_node element, int part, int depth);
  void read_pci(pugi::xml_node element, int parent, int depth);
  void read_link(pugi::xml_node element, NodeListing::Part& part);
  void read_ports(pugi::xml_node nic, NodeListing::Part& part);
  void sort_out_interfaces(pugi::xml_node system);
  void require_gpus(pugi::xml_node system, size_t count) const;
  std::vector<int> put_in_order(Kind kind);
  void identify_gpu(const std::vector<int>& gpus);
  void read_nvlinks(const std::vector<int>& gpus);

  std::string_view text_;
  const std::string& origin_;
  NodeListing listing_;
  std::vector<pugi::xml_node> elements_;  // By part.
  std::set<std::string> bus_ids_;
};

void NcclXmlReader::fail(ptrdiff_t offset, const std::string& reason) const {
  const std::string_view before = text_.substr(0, std::max<ptrdiff_t>(0, offset));
  throw InputError(fmt::format("{}: line {}: {}", origin_, 1 + std::ranges::count(before, '\n'), reason));
}

int NcclXmlReader::integer(pugi::xml_node element, const char* name, int most, int fallback) const {
  std::string written = element.attribute(name).value();
  std::erase(written, ' ');
  if (written.empty() || written == "-1") return fallback;
  int value = 0;
  const auto [end, error] = std::from_chars(written.data(), written.data() + written.size(), value);
  if (error != std::errc() || end != written.data() + written.size() || value < 0 || value > most)
    fail(element.offset_debug(),
         fmt::format("{}={}: use a whole number from 0 to {}", name, quoted_excerpt(written), most));
  return value;
}

int NcclXmlReader::add_part(pugi::xml_node element, Kind kind, int parent) {
  if (listing_.parts.size() == kMostListedParts)
    fail(element.offset_debug(), fmt::format("it has more than the limit of {} devices", kMostListedParts));
  const std::string bus_id = simplified(element.attribute("busid").value());
  if (!bus_id.empty() && !bus_ids_.insert(bus_id).second)
    fail(element.offset_debug(), "busid=" + quoted_excerpt(bus_id) + " appears twice; a file describes one node");
  listing_.parts.push_back({.kind = kind, .parent = parent, .name = bus_id});
  elements_.push_back(element);
  return static_cast<int>(listing_.parts.size()) - 1;
}

void NcclXmlReader::read_children(pugi::xml_node element, int part, int depth) {
  if (depth > kDeepestXml)
    fail(element.offset_debug(), fmt::format("it is nested deeper than the limit of {}", kDeepestXml));
  for (const pugi::xml_node child : element.children("pci")) read_pci(child, part, depth);
  for (const pugi::xml_node nic : element.children("nic"))
    read_ports(nic, listing_.parts[add_part(nic, Kind::kNic, part)]);
}

void NcclXmlReader::read_pci(pugi::xml_node element, int parent, int depth) {
  const std::string device_class = simplified(element.attribute("class").value());
  Kind kind = Kind::kSwitch;
  if (!element.child("gpu").empty() || device_class.starts_with("0x03")) kind = Kind::kGpu;
  if (!element.child("nic").empty() || device_class.starts_with("0x02")) kind = Kind::kNic;
  const int part = add_part(element, kind, parent);
  read_link(element, listing_.parts[part]);
  if (kind == Kind::kSwitch) read_children(element, part, depth + 1);
  for (const pugi::xml_node nic : element.children("nic")) read_ports(nic, listing_.parts[part]);
}

void NcclXmlReader::read_link(pugi::xml_node element, NodeListing::Part& part) {
  part.lanes = integer(element, "link_width", 32);
  const std::string written = element.attribute("link_speed").value();
  const std::string speed = simplified(written);
  if (speed.empty() || speed.starts_with("unknown")) return;
  double transfers = 0;
  const std::string_view unit = std::from_chars(speed.data(), speed.data() + speed.size(), transfers).ptr;
  const std::vector<double> generations{2.5, 5, 8, 16, 32, 64, 128};
  part.generation = static_cast<int>(std::ranges::find(generations, transfers) - generations.begin()) + 1;
  if (part.generation > std::ssize(generations) || !unit.starts_with("gt/s") || written.find('-') != std::string::npos)
    fail(element.offset_debug(), "link_speed=" + quoted_excerpt(written) + ": use 2.5, 5, 8, 16, 32, 64 or 128 GT/s");
}

void NcclXmlReader::read_ports(pugi::xml_node nic, NodeListing::Part& part) {
  for (const pugi::xml_node net : nic.children("net"))
    part.ports.push_back(
        {net.attribute("name").value(), gigabits_per_second(integer(net, "speed", 100'000'000) / 1e3)});
}

void NcclXmlReader::sort_out_interfaces(pugi::xml_node system) {
  std::vector<pugi::xml_node> nets;
  for (const pugi::xpath_node found : system.select_nodes(".//nic/net")) nets.push_back(found.node());
  listing_.has_only_sockets = !nets.empty() && std::ranges::all_of(nets, is_socket_interface);
  if (listing_.has_only_sockets)
    listing_.assumptions.emplace_back("it lists no RDMA device, so unless cluster.transport is given, that is socket");
  // In a container, a virtual interface may be the only way out.
  if (std::ranges::all_of(nets, is_virtual_interface)) return;
  const auto count = std::ranges::count_if(nets, is_virtual_interface);
  if (count > 0)
    listing_.assumptions.push_back(
        fmt::format("{} virtual interface(s), such as Docker's bridges, are left out", count));
  for (const pugi::xml_node net : nets) {
    pugi::xml_node nic = net.parent();
    if (is_virtual_interface(net) && nic.remove_child(net) && nic.child("net").empty()) nic.set_name("virtual");
  }
}

void NcclXmlReader::require_gpus(pugi::xml_node system, size_t count) const {
  if (count > 0 && count <= kMostListedGpus) return;
  if (count == 0 && !bus_ids_.empty() && !system.select_node(".//pci[not(@class) and not(*)]").node().empty()) {
    fail(system.offset_debug(),
         "it gives bus ids only, and leaves NCCL to find out what they are; run a job with NCCL_TOPO_DUMP_FILE set "
         "and give that file, or give the output of nvidia-smi topo -m");
  }
  fail(system.offset_debug(), fmt::format("it has {} GPUs (<pci class=\"0x03...\"> under a <cpu>); a node has 1 to {}",
                                          count, kMostListedGpus));
}

// By NCCL's own numbers where it has given them, and otherwise by bus id, as nvidia-smi does.
std::vector<int> NcclXmlReader::put_in_order(Kind kind) {
  std::vector<int> parts;
  for (int part = 0; part < std::ssize(listing_.parts); ++part) {
    if (listing_.parts[part].kind == kind) parts.push_back(part);
  }
  std::ranges::stable_sort(parts, {}, [&](int part) {
    const pugi::xml_node element = elements_[part];
    const pugi::xml_node nic = element.child("nic").empty() ? element : element.child("nic");
    return std::pair(integer(kind == Kind::kGpu ? element.child("gpu") : nic.child("net"), "dev", 1 << 20, 1 << 20),
                     listing_.parts[part].name);
  });
  for (int order = 0; order < std::ssize(parts); ++order) listing_.parts[parts[order]].order = order;
  return parts;
}

void NcclXmlReader::identify_gpu(const std::vector<int>& gpus) {
  const pugi::xml_node first = elements_[gpus.front()];
  listing_.gpu = gpu_with_id(simplified(first.attribute("device").value()));
  listing_.gpu_is_guess = listing_.gpu.empty();
  if (listing_.gpu_is_guess)
    listing_.gpu = gpu_like(integer(first.child("gpu"), "sm", 1000), listing_.parts[gpus.front()].generation);
  const auto differs = [&](int gpu) {
    return simplified(elements_[gpu].attribute("device").value()) != simplified(first.attribute("device").value());
  };
  if (std::ranges::any_of(gpus, differs)) listing_.assumptions.emplace_back("its GPUs differ; all are taken as GPU 0");
  listing_.gpu_direct = integer(first.child("gpu"), "gdr", 255, 1) != 0;
}

void NcclXmlReader::read_nvlinks(const std::vector<int>& gpus) {
  if (elements_[gpus.front()].child("gpu").empty()) return;
  const int count = static_cast<int>(gpus.size());
  std::vector<int> direct(gpus.size() * gpus.size());
  std::vector<int> switched(count);
  for (int from = 0; from < count; ++from) {
    for (const pugi::xml_node link : elements_[gpus[from]].child("gpu").children("nvlink")) {
      const int links = integer(link, "count", 256, 1);
      const std::string target = simplified(link.attribute("target").value());
      int to = std::ranges::find(gpus, target, [&](int gpu) { return listing_.parts[gpu].name; }) - gpus.begin();
      if (simplified(link.attribute("tclass").value()).starts_with("0x068000"))
        switched[from] = std::min(256, switched[from] + links);
      if (to == from) {
        to ^= 1;
        if (from == 0)
          listing_.assumptions.emplace_back("its NVLinks name their own GPU; they are taken to join pairs");
      }
      if (to < count) direct[from * count + to] = direct[to * count + from] = links;
    }
  }
  const auto [fewest, most] = std::ranges::minmax(switched);
  if (fewest == 0) {
    if (most > 0) listing_.assumptions.emplace_back("some GPUs have no link to NVSwitch, so none is taken to use it");
    return set_direct_nvlinks(listing_, std::move(direct), count);
  }
  listing_.interconnect = Interconnect::kNvswitch;
  listing_.nvswitch_links = fewest;
  if (fewest < most)
    listing_.assumptions.push_back(
        fmt::format("its GPUs have {} to {} NVLinks; all are given {}", fewest, most, fewest));
}

NodeListing NcclXmlReader::read() {
  pugi::xml_document document;
  const pugi::xml_parse_result parsed =
      document.load_buffer(text_.data(), text_.size(), pugi::parse_default, pugi::encoding_utf8);
  if (!parsed) fail(parsed.offset, fmt::format("not valid XML: {}", parsed.description()));
  const pugi::xml_node system = document.child("system");
  if (system.empty()) fail(0, "it has no <system>; NCCL writes a topology where NCCL_TOPO_DUMP_FILE says");
  sort_out_interfaces(system);
  for (const pugi::xml_node cpu : system.children("cpu")) read_children(cpu, add_part(cpu, Kind::kCpu, -1), 0);

  const pugi::xml_node cpu = system.child("cpu");
  const std::string maker = simplified(std::string(cpu.attribute("vendor").value()) + cpu.attribute("arch").value());
  if (maker.starts_with("genuineintel")) listing_.cpu = CpuVendor::kIntel;
  if (maker.starts_with("authenticamd")) listing_.cpu = CpuVendor::kAmd;
  if (maker.ends_with("arm64")) listing_.cpu = CpuVendor::kArm;

  put_in_order(Kind::kNic);
  const std::vector<int> gpus = put_in_order(Kind::kGpu);
  require_gpus(system, gpus.size());
  identify_gpu(gpus);
  read_nvlinks(gpus);
  return std::move(listing_);
}

}  // namespace

NodeListing read_nccl_xml(std::string_view text, const std::string& origin) {
  return NcclXmlReader(text, origin).read();
}

}  // namespace gradwire
