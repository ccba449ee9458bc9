#include "io/node_reader.h"

#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/import/node.h"
#include "io/price_reader.h"
#include "io/quantities.h"
#include "sim/error.h"
#include "topologies/node.h"

namespace gradwire {
namespace {

constexpr int kLongestChain = 8;

[[noreturn]] void fail_at(InputError::Parts place, std::string value, std::string advice) {
  place.value = std::move(value);
  place.advice = std::move(advice);
  throw InputError(std::move(place));
}

Json base_named(const Json& from, const Json& presets, const InputError::Parts& place, bool reads_files) {
  const std::string name = from.is_string() ? from.get<std::string>() : from.dump();
  if (const Json* preset = find_preset(presets, name)) return *preset;
  std::error_code ignored;
  const bool looks_like_path =
      name.ends_with(".json") || name.find('/') != std::string::npos || std::filesystem::exists(name, ignored);
  if (!reads_files || !looks_like_path) {
    fail_at(place, '"' + name + '"', "no such preset; " + suggestion(name, names_in(presets)));
  }
  Json file = with_plain_keys(read_json_file(name));
  if (!file.is_object()) fail_at(place, "", name + " does not hold an object in braces");
  // A scenario file stands for its cluster.
  if (file.contains("cluster"))
    file = file["cluster"].is_string() ? Json{{"from", file["cluster"]}} : Json(file["cluster"]);
  for (const char* path : {"/from", "/node/topology", "/fabric/file"}) {
    const Json::json_pointer key(path);
    if (!file.contains(key) || !file[key].is_string()) continue;
    const std::filesystem::path beside = std::filesystem::path(name).parent_path() / file[key].get<std::string>();
    if (std::filesystem::is_regular_file(beside, ignored)) file[key] = beside.string();
  }
  return file;
}

// Boards up to Ampere put two GPUs behind each switch, and later ones one. Cards, superchips and HPE's nodes for
// Slingshot have no switches, and AWS's before P4 have none between a GPU and a NIC.
int usual_switches(const NodeSpec& spec, Transport transport) {
  if (spec.gpu.is_card || spec.gpu.c2c_rate > Rate() || transport == Transport::kSlingshot) return 0;
  if (transport == Transport::kEfa && spec.gpu.sm_version < 80) return 0;
  return spec.gpu.sm_version >= 90 ? spec.gpus : static_cast<int>(ceil_div(spec.gpus, 2));
}

}  // namespace

Json with_base(const Json& object, const Json& presets, const InputError::Parts& place, bool reads_files) {
  Json result = object;
  for (int links = 0; result.is_object() && result.contains("from"); ++links) {
    const Json from = result["from"];
    result.erase("from");
    if (from.is_null()) break;
    if (links == kLongestChain) fail_at(place, from.dump(), "the files name each other in a circle");
    Json base = base_named(from, presets, place, reads_files);
    drop_outdated_price(base, result);
    merge_into(base, result);
    result = std::move(base);
  }
  return result;
}

Names interconnect_names() { return {"nvswitch", "nvlink-mesh", "nvlink-cube", "nvlink-pairs", "pcie"}; }

CpuVendor read_cpu(Fields& node, CpuVendor fallback) {
  return node.choice<CpuVendor>("cpu", {"intel", "amd", "arm"}, fallback);
}

Gpu read_gpu(Fields& node, const std::string& fallback) {
  Json written = node.has("gpu") ? node.raw("gpu") : Json(fallback);
  if (!written.is_object()) written = {{"from", written}};
  const std::string base = written.contains("from") && written["from"].is_string() ? written["from"] : "custom";
  Fields& fields = node.object_as("gpu", with_base(written, gpu_presets(), node.place_of("gpu"), false));

  const Names architectures{"volta", "turing", "ampere", "ada", "hopper", "blackwell"};
  constexpr std::array kSmVersions{70, 75, 80, 89, 90, 100};
  Gpu gpu{.name = fields.text("name", base)};
  const auto architecture = fields.choice<size_t>("architecture", architectures);
  gpu.architecture = architectures[architecture];
  gpu.sm_version = kSmVersions.at(architecture);
  gpu.sms = fields.integer("sms", {1, 1e4});
  Fields& peaks = fields.object("tflops");
  const Names formats{"fp32", "tf32", "fp16", "bf16", "fp8", "fp4"};
  for (size_t format = 0; format < formats.size(); ++format) {
    const bool is_required = formats[format] == "fp32" || formats[format] == "fp16";
    if (is_required || peaks.has(formats[format]))
      gpu.peaks.at(format) = FlopRate(1e12 * peaks.number(formats[format], {0.01, 1e7}));
  }
  gpu.memory = fields.bytes("memory", {1e9, 1e15});
  gpu.memory_rate = fields.rate("memory_rate");
  gpu.nvlinks = fields.integer("nvlinks", {0, 256}, 0);
  gpu.nvlink_rate = fields.rate("nvlink_rate", gigabytes_per_second(25));
  gpu.pcie_gen = fields.integer("pcie_gen", {3, 7}, 5);
  gpu.is_card = fields.boolean("card", false);
  gpu.is_geforce = fields.boolean("geforce", false);
  if (fields.has("c2c_rate")) gpu.c2c_rate = fields.rate("c2c_rate");
  gpu.watts = fields.number("watts", {1, 1e5}, 700);
  // The preset is found by name, so that a resolved scenario gives the same GPU.
  const std::string& kin = find_preset(gpu_presets(), gpu.name) != nullptr ? gpu.name : base;
  Json preset = Json::object();
  if (find_preset(gpu_presets(), kin) != nullptr) preset = with_base({{"from", kin}}, gpu_presets(), {}, false);
  gpu.rated_watts = fields.number("rated_watts", {1, 1e5}, preset.value("watts", gpu.watts));
  gpu.is_preset = find_preset(gpu_presets(), gpu.name) != nullptr && preset["architecture"] == gpu.architecture &&
                  preset["sms"] == gpu.sms &&
                  1e12 * preset["tflops"]["fp16"].get<double>() == gpu.peak(MathFormat::kFp16).count();
  return gpu;
}

Interconnect read_interconnect(Fields& node, const NodeSpec& spec) {
  Interconnect usual = spec.gpu.sm_version < 80 && spec.gpus <= 8 ? Interconnect::kNvlinkCube : Interconnect::kNvswitch;
  if (spec.gpu.is_card || spec.gpu.nvlinks == 0) usual = Interconnect::kPcie;
  const auto chosen = node.choice<Interconnect>("interconnect", interconnect_names(), usual);
  if (chosen != Interconnect::kPcie && spec.gpu.nvlinks == 0) {
    node.fail("interconnect", fmt::format("{} has no NVLink; use \"pcie\"", spec.gpu.name));
  }
  if (chosen == Interconnect::kNvlinkCube && spec.gpus > 8)
    node.fail("interconnect", "a cube joins at most 8 GPUs; use \"nvswitch\"");
  if (chosen == Interconnect::kNvlinkMesh && spec.gpus - 1 > spec.gpu.nvlinks) {
    node.fail("interconnect",
              fmt::format("{} links cannot reach {} other GPUs; use \"nvswitch\"", spec.gpu.nvlinks, spec.gpus - 1));
  }
  return chosen;
}

NodeSpec read_node(Fields& node, Transport transport) {
  if (node.has("topology")) return read_imported_node(node);
  NodeSpec spec{.gpu = read_gpu(node, "h100-sxm")};
  const bool is_superchip = spec.gpu.c2c_rate > Rate();
  spec.gpus = node.integer("gpus", {1, 128}, is_superchip ? 4 : 8);
  spec.interconnect = read_interconnect(node, spec);
  spec.pcie_gen = node.integer("pcie_gen", {3, 7}, spec.gpu.pcie_gen);
  spec.nics = node.integer("nics", {0, 256}, spec.gpu.is_card ? 1 : spec.gpus);
  spec.nic_rate = node.rate("nic_rate", gigabits_per_second(100 << (spec.gpu.pcie_gen - 3)));

  const int ports_per_gpu = std::max(1, spec.nics / spec.gpus);
  const bool share_a_slot = spec.nics % spec.gpus == 0 && spec.nic_rate * ports_per_gpu < pcie_x16_rate(spec.pcie_gen);
  spec.ports_per_card = node.integer("ports_per_card", {1, 16}, share_a_slot ? std::min(16, ports_per_gpu) : 1);
  spec.pcie_switches = node.integer("pcie_switches", {0, 128}, usual_switches(spec, transport));
  const int superchips = spec.gpu.sm_version >= 100 ? static_cast<int>(ceil_div(spec.gpus, 2)) : spec.gpus;
  spec.sockets = node.integer("sockets", {1, 128}, is_superchip ? superchips : (spec.gpus > 4 ? 2 : 1));
  spec.gpu_direct = node.boolean("gpu_direct", !spec.gpu.is_geforce);
  spec.cpu = read_cpu(node, is_superchip ? CpuVendor::kArm : CpuVendor::kIntel);
  return spec;
}

}  // namespace gradwire
