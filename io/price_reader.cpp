#include "io/price_reader.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/quantities.h"

namespace gradwire {
namespace {

constexpr const char* kNodePrice = "price_per_node_hour";
constexpr const char* kGpuPrice = "price_per_gpu_hour";
constexpr Range kHourlyPrices{0, 1e6};
// Nobody rents a GPU for less than this share of its cheapest preset's price.
constexpr double kLeastPlausiblePrice = 0.3;

// The preset that a cluster's GPU is or starts from; empty if it names none.
std::string gpu_named_in(const Json& cluster) {
  const Json* gpu = &cluster;
  for (const char* key : {"node", "gpu"}) {
    if (!gpu->contains(key)) return "";
    gpu = &(*gpu)[key];
  }
  for (const char* key : {"from", "name"}) {
    if (gpu->contains(key)) gpu = &(*gpu)[key];
  }
  return gpu->is_string() ? simplified(gpu->get<std::string>()) : "";
}

// For one GPU and an hour.
std::optional<double> cheapest_preset_price(const std::string& gpu) {
  std::optional<double> cheapest;
  for (const Json& preset : cluster_presets()) {
    if (gpu_named_in(preset) != simplified(gpu)) continue;
    const double price =
        preset.value(kGpuPrice, preset.value(kNodePrice, kUnlimited) / preset["node"].value("gpus", 8));
    if (price < cheapest.value_or(kUnlimited)) cheapest = price;
  }
  return cheapest;
}

double read_node_price(Fields& owner, const NodeSpec& node, Warnings& warnings) {
  const std::string written = owner.raw(kNodePrice).is_string() ? owner.raw(kNodePrice).get<std::string>() : "";
  if (const size_t slash = written.find('/'); slash != std::string::npos) {
    const std::string unit = simplified(written.substr(slash + 1));
    const Json amount = Json::parse(written.substr(0, slash), nullptr, false);
    if ((unit != "gpu" && unit != "node") || !amount.is_number() || amount < kHourlyPrices.low ||
        amount > kHourlyPrices.high)
      owner.fail(kNodePrice, "write US dollars an hour as 20, 20/node or 2.50/gpu");
    const double price = amount.get<double>() * (unit == "gpu" ? node.gpus : 1);
    owner.record(kNodePrice, price);
    return price;
  }
  const double price = owner.number(kNodePrice, kHourlyPrices);
  const std::optional<double> usual = cheapest_preset_price(node.gpu.name);
  if (usual && node.gpus > 1 && price > 0 && price / node.gpus < kLeastPlausiblePrice * *usual) {
    warnings.push_back(
        {Warning::Code::kFinding,
         fmt::format("USD {0:.2f} is taken as the price of a node of {1} GPUs, and looks like that of one GPU; "
                     "if it is, write --price {0:.2f}/gpu (cluster.price_per_gpu_hour)",
                     price, node.gpus)});
  }
  return price;
}

}  // namespace

void drop_outdated_price(Json& base, const Json& changes) {
  if (!base.is_object()) return;
  const bool is_other_gpu =
      !gpu_named_in(changes).empty() && !gpu_named_in(base).empty() && gpu_named_in(changes) != gpu_named_in(base);
  if (!is_other_gpu && !changes.contains(kNodePrice) && !changes.contains(kGpuPrice)) return;
  for (const char* key : {kNodePrice, kGpuPrice, "price_source"}) base.erase(key);
}

void read_price(Fields& owner, NodeGroup& group, ClusterDescription& cluster) {
  const bool has_node_price = owner.has(kNodePrice);
  if (owner.has(kGpuPrice)) {
    if (has_node_price) owner.fail(kGpuPrice, fmt::format("give either this or {}", kNodePrice));
    group.price_per_node_hour = Dollars(owner.number(kGpuPrice, kHourlyPrices) * group.node.gpus);
  } else if (has_node_price) {
    group.price_per_node_hour = Dollars(read_node_price(owner, group.node, cluster.warnings));
  }
  if (!group.price_per_node_hour) return;
  const std::string source = owner.has("price_source") ? owner.text("price_source") : "as given";
  if (std::ranges::count(cluster.price_sources, source) == 0) cluster.price_sources.push_back(source);
}

}  // namespace gradwire
