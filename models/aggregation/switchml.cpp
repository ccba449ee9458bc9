#include "models/aggregation/switchml.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

// Sizes and limits are those of p4lang/p4app-switchML. It runs on the first Tofino only; the later chips are taken to
// run the same program on their faster ports.
namespace gradwire {
namespace {

constexpr int kWorkerBitmap = 32;
constexpr int kElementsPerPipeline = 64;
constexpr int kMostMeasuredWorkers = 16;
constexpr Rate kMeasuredPortRate = gigabits_per_second(100);

int pipeline_passes(const SwitchMlSpec& spec) { return ceil_div(spec.elements_per_packet, kElementsPerPipeline); }

}  // namespace

bool switchml_serves(Call call) {
  const bool can_widen = !call.is_benchmark && call.value_bytes < SwitchMlSpec::kElementBytes;
  return call.op == Op::kAllReduce && (call.value_bytes == SwitchMlSpec::kElementBytes || can_widen);
}

int SwitchMlSpec::packets_per_message() const { return host == SwitchMlHost::kRdma ? std::min(4, slots) : 1; }

double SwitchMlSpec::packet_bytes() const {
  // An RDMA message has a longer header on its first packet, and an immediate on its last.
  return payload().real() + (host == SwitchMlHost::kRdma ? 82 + 20.0 / packets_per_message() : 76);
}

Rate SwitchMlSpec::port_rate() const { return chip == SwitchChip::kTofino ? kMeasuredPortRate : kMeasuredPortRate * 4; }

int SwitchMlSpec::fan_in() const {
  // Long packets go round the other pipelines, whose ports then serve no worker.
  const int ports = chip == SwitchChip::kTofino2 ? 32 : 64;
  return std::min(kWorkerBitmap, ports / pipeline_passes(*this));
}

SwitchMl::SwitchMl(const SwitchMlSpec& spec, const Constants& constants, Rate nic_rate, int workers, int fabric_tiers,
                   Duration cable_latency)
    : spec_(spec), nic_rate_(nic_rate), workers_(workers) {
  // Every switch but the root gives one port to its parent.
  for (int64_t reach = spec.fan_in(); reach < workers; reach *= spec.fan_in() - 1) ++tiers_;
  tiers_ = std::max(tiers_, fabric_tiers);

  const std::string host = spec.host == SwitchMlHost::kRdma ? "switchml.rdma." : "switchml.dpdk.";
  // A faster NIC is given more threads in proportion.
  const double threads = constants.number("switchml.threads") * std::max(1.0, nic_rate / kMeasuredPortRate);
  const Bytes message = spec.payload() * spec.packets_per_message();
  const Rate posted(message.real() / in_seconds(constants.duration(host + "message_time")));
  host_rate_ = std::min(posted, constants.rate("switchml.conversion_rate")) * threads;

  const Duration on_wire = seconds(spec.packet_bytes() / std::min(nic_rate, spec.port_rate()).count());
  round_trip_ = constants.duration(host + "latency") + 2 * cable_latency +
                on_wire * (spec.packets_per_message() + 2 * tiers_ - 1) +
                constants.duration("fabric.ethernet_hop") * (2 * tiers_ - 1) +
                constants.duration("switchml.recirculation") * (tiers_ * (pipeline_passes(spec) - 1));

  // A slot waits for the unluckiest of the messages that fill it and of the copies of its sum. What has arrived is
  // kept, so only a message that is lost k times running makes it wait k timeouts.
  const double message_loss = -std::expm1(spec.packets_per_message() * std::log1p(-spec.loss));
  for (int k = 1; std::pow(message_loss, k) > 1e-15; ++k)
    timeouts_ -= std::expm1(2 * workers * std::log1p(-std::pow(message_loss, k)));
}

double SwitchMl::overhead() const { return spec_.packet_bytes() / spec_.payload().real() * (1 + timeouts_); }

Duration SwitchMl::slot_time() const { return round_trip_ + spec_.timeout * timeouts_; }

Rate SwitchMl::pool_rate() const { return spec_.payload() * spec_.slots / slot_time(); }

Rate SwitchMl::rate() const { return std::min({pool_rate(), host_rate_, spec_.port_rate() / overhead()}); }

Bottleneck::Kind SwitchMl::limit() const {
  using enum Bottleneck::Kind;
  if (rate() == pool_rate()) return spec_.loss > 0 ? kSlotPoolTimeouts : kSlotPool;
  return rate() == host_rate_ ? kSwitchMlHost : kSwitchPort;
}

Warnings SwitchMl::warnings() const {
  std::vector<std::string> beyond;
  if (workers_ > kMostMeasuredWorkers) beyond.push_back(fmt::format("{} workers", workers_));
  if (tiers_ > 1) beyond.push_back(fmt::format("{} tiers of switches", tiers_));
  if (spec_.chip != SwitchChip::kTofino) beyond.emplace_back("a later Tofino");
  Warnings warnings;
  if (!beyond.empty()) {
    std::string list;
    for (const std::string& item : beyond) list += (list.empty() ? "" : ", ") + item;
    warnings.push_back(
        {Warning::Code::kUnvalidated, fmt::format("SwitchML is projected here ({}): it has been built and measured "
                                                  "only on one Tofino, with up to {} workers at "
                                                  "100 Gb/s",
                                                  list, kMostMeasuredWorkers)});
  }
  if (spec_.elements_per_packet < kElementsPerPipeline) {
    warnings.push_back({Warning::Code::kUnvalidated,
                        "only SwitchML's first prototype had 32 elements a packet; its released library refuses them"});
  }
  if (spec_.timeout < round_trip_) {
    warnings.push_back(
        {Warning::Code::kApproximated, fmt::format("cluster.switchml.timeout is below the round trip of {}; the "
                                                   "needless repeats that follow are not modelled",
                                                   to_string(round_trip_))});
  }
  return warnings;
}

}  // namespace gradwire
