#include "models/engine/packet_runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "models/engine/subprocess.h"
#include "sim/error.h"

namespace gradwire {
namespace {

std::string wall_time_text(double time) {
  if (time < 120) return fmt::format("{:.3g} s", time);
  if (time < 2 * 3600) return fmt::format("{:.0f} minutes", time / 60);
  return time < 2 * 86400 ? fmt::format("{:.0f} hours", time / 3600) : fmt::format("{:.0f} days", time / 86400);
}

}  // namespace

void PacketRunner::begin() {
  program_ = find_program("gradwire-packet").value_or("");
  if (program_.empty()) {
    throw SimulationError(
        "engine \"packet\" needs the program gradwire-packet, which is neither beside this one nor on PATH. Install "
        "ns-3.37 (on Debian 12: apt-get install libns3-dev) and build gradwire again, as ./dev build does; or use "
        "\"flow\" or \"chunk\"");
  }
  if (total_.seconds > options_.time_limit) {
    throw InputError(
        "engine",
        fmt::format(
            "\"packet\" would play {:.2g} packets, which takes about {}, and packet.time_limit is {}. Use fewer "
            "nodes or smaller sizes, or \"flow\"; to go on anyway, add --set packet.time_limit={:.0f}h",
            total_.packets, wall_time_text(total_.seconds), wall_time_text(options_.time_limit),
            std::ceil(total_.seconds / 3600)));
  }
  has_begun_ = true;
}

std::optional<Duration> PacketRunner::time(const nccl::Hardware& hardware, const Wiring& wiring,
                                           const Chunking& chunking, PacketCall call) {
  const Key key = key_of(wiring, chunking);
  if (!efforts_.contains(key)) {
    const PacketEffort& effort = efforts_[key] = packet_effort(hardware, wiring, chunking);
    total_ = {total_.packets + effort.packets, total_.seconds + effort.seconds};
  }
  if (!has_begun_) return std::nullopt;
  if (!runs_.contains(key))
    runs_[key] = play(packet_schedule(hardware, options_, wiring, chunking), efforts_[key].packets);

  call.run = runs_[key];
  const auto identity = [](const PacketCall& of) {
    return std::tuple(of.call.op, of.call.size, of.ranks, of.choice, of.repeats, of.run.time);
  };
  if (std::ranges::none_of(calls_, [&](const PacketCall& known) { return identity(known) == identity(call); }))
    calls_.push_back(call);
  return call.run.time;
}

std::optional<Bottleneck::Kind> PacketRunner::congestion(const Wiring& wiring, const Chunking& chunking) const {
  const auto found = runs_.find(key_of(wiring, chunking));
  if (found == runs_.end()) return {};
  std::map<std::string, double> figures = found->second.figures;
  if (figures["retransmissions"] > 0) return Bottleneck::Kind::kLossRecovery;
  if (figures["cnps"] > 0) return Bottleneck::Kind::kDcqcn;
  if (figures["pauses"] > 0) return Bottleneck::Kind::kPfcPauses;
  return {};
}

PacketRun PacketRunner::play(const PacketSchedule& schedule, double packets) {
  PacketRun run;
  std::string complaint;
  const int status = run_program(program_, schedule.text, [&](const std::string& line) {
    std::istringstream words(line);
    std::string name;
    double value = 0;
    if (!(words >> name >> value)) {
      complaint += " " + line;
    } else if (name != "progress") {
      run.figures[name] = value;
    } else if (progress_) {
      progress_(static_cast<size_t>(packets_done_ + value * packets), static_cast<size_t>(total_.packets));
    }
  });
  if (status != 0 || !run.figures.contains("time"))
    throw SimulationError(fmt::format("the packet engine ended with status {}.{}", status, complaint));
  if (run.figures["wrong_sums"] > 0)
    throw SimulationError(fmt::format("the packet engine's switch got {} sums wrong", run.figures["wrong_sums"]));
  packets_done_ += packets;
  run.time = seconds(run.figures["time"]);
  if (run.figures["max_queue"] > 0)
    run.deepest_link = schedule.link_names.at(static_cast<size_t>(run.figures["deepest_link"]));
  return run;
}

}  // namespace gradwire
