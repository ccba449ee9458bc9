#include "studies/fitting/slowdowns.h"

#include <algorithm>
#include <array>
#include <boost/math/tools/toms748_solve.hpp>
#include <cmath>

#include "io/constants_reader.h"
#include "io/names.h"

namespace gradwire {
namespace {

// The fabric if the run uses it, and otherwise what joins a node's GPUs.
Names link_efficiencies(const std::set<std::string>& read) {
  Names found;
  for (const std::string& transport : names_of(Transport())) {
    if (read.contains(transport + ".efficiency")) found.push_back(transport + ".efficiency");
  }
  if (!found.empty()) return found;
  std::ranges::copy_if(read, std::back_inserter(found), [](const std::string& name) {
    return (name.starts_with("nvlink.") || name.starts_with("pcie.")) && name.ends_with("efficiency");
  });
  return found;
}

}  // namespace

Names names_of(Slowdown /*any*/) { return {"kernels", "launches", "stalls", "network", "straggler"}; }

ConstantValues slowed_constants(Slowdown part, double factor, const Constants& own, const std::set<std::string>& read) {
  ConstantValues slowed;
  const auto scale = [&](const std::string& name, double by) { slowed[name] = own.at(name).value * by; };
  for (const std::string& name : read) {
    const bool is_kernel_speed = name.ends_with("speed_in_training") || name == "gpu.memory_efficiency" ||
                                 (name.find(".flash") != std::string::npos && name.ends_with("_efficiency"));
    if (part == Slowdown::kKernels && is_kernel_speed) scale(name, 1 / factor);
    if (part == Slowdown::kLaunches && name.ends_with("launch_time")) scale(name, factor);
  }
  if (part == Slowdown::kStalls) scale("software.step_overhead", factor);
  for (const std::string& name : part == Slowdown::kNetwork ? link_efficiencies(read) : Names())
    scale(name, 1 / factor);
  // A cluster that is calibrated already may be near what a file can hold.
  for (auto& [name, value] : slowed) {
    const Range range = settable_range(name);
    value = std::clamp(value, range.low, range.high);
  }
  return slowed;
}

std::optional<double> factor_that_explains(Slowdown part, double healthy_excess,
                                           const std::function<double(double factor)>& excess) {
  // By Slowdown. A stall is a multiple of a few milliseconds.
  constexpr std::array kLargestFactors{20.0, 50.0, 1e6, 50.0, 20.0};
  constexpr double kCloseEnough = 0.004;
  const auto miss = [&](double log_factor) {
    const double value = std::log(excess(std::exp(log_factor)));
    return std::abs(value) < kCloseEnough ? 0 : value;
  };
  const double most = std::log(kLargestFactors.at(static_cast<size_t>(part)));
  const double miss_at_most = miss(most);
  if (healthy_excess >= 1 || miss_at_most < 0) return {};
  std::uintmax_t tries = 14;
  const auto [low, high] = boost::math::tools::toms748_solve(
      miss, 0.0, most, std::log(healthy_excess), miss_at_most, [](double a, double b) { return b - a < 1e-3; }, tries);
  return std::exp((low + high) / 2);
}

}  // namespace gradwire
