#include "models/engine/packet_runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "models/engine/packet_shortcuts.h"
#include "models/engine/subprocess.h"
#include "sim/error.h"

namespace gradwire {
namespace {

std::string wall_time_text(double time) {
  if (time < 120) return fmt::format("{:.3g} s", time);
  if (time < 2 * 3600) return fmt::format("{:.0f} minutes", time / 60);
  return time < 2 * 86400 ? fmt::format("{:.0f} hours", time / 3600) : fmt::format("{:.0f} days", time / 86400);
}

void add_run(PacketRun& total, const PacketRun& run) {
  total.time += run.time;
  const bool is_deeper = run.figures.at("max_queue") > total.figures["max_queue"];
  if (is_deeper) total.deepest_link = run.deepest_link;
  for (const auto& [name, value] : run.figures) {
    if (!name.ends_with("_queue")) {
      total.figures[name] += value;
    } else if (is_deeper) {
      total.figures[name] = value;
    }
  }
}

}  // namespace

std::string PacketReport::read(const std::string& line) {
  std::istringstream words(line);
  std::string name;
  if (double value = 0; words >> name >> value) {
    run_.figures[name] = value;
    return name;
  }
  complaint_ += " " + line;
  return {};
}

PacketRun PacketReport::run(const std::vector<std::string>& link_names) const {
  if (figure("wrong_sums") > 0)
    throw SimulationError(fmt::format("the packet engine's switch got {} sums wrong", figure("wrong_sums")));
  PacketRun whole = run_;
  if (has("time")) whole.time = seconds(figure("time"));
  if (figure("max_queue") > 0) whole.deepest_link = link_names.at(static_cast<size_t>(figure("deepest_link")));
  return whole;
}

void PacketReport::fail(int status) const {
  throw SimulationError(fmt::format("the packet engine ended with status {}.{}", status, complaint_));
}

void PacketRunner::require_within_limit() const {
  if (total_.seconds <= options_.time_limit) return;
  throw InputError(
      "engine",
      fmt::format("\"packet\" would play {:.2g} packets, which takes about {}, and packet.time_limit is {}. Use fewer "
                  "nodes or smaller sizes, or \"flow\"; to go on anyway, add --set packet.time_limit={:.0f}h",
                  total_.packets, wall_time_text(total_.seconds), wall_time_text(options_.time_limit),
                  std::ceil(total_.seconds / 3600)));
}

void PacketRunner::begin() {
  std::optional<std::string> program = find_program("gradwire-packet");
  if (!program) {
    throw SimulationError(
        "engine \"packet\" needs the program gradwire-packet, which is neither beside this one nor on PATH. Install "
        "ns-3.37 (on Debian 12: apt-get install libns3-dev) and build gradwire again, as ./dev build does; or use "
        "\"flow\" or \"chunk\"");
  }
  require_within_limit();
  program_ = std::move(*program);
}

void PacketRunner::note(const PacketEffort& effort) {
  total_ = {total_.packets + effort.packets, total_.seconds + effort.seconds};
  if (plays_calls_together()) require_within_limit();
}

void PacketRunner::record(const PacketCall& call, double packets) {
  const auto [place, is_new] = recorded_.try_emplace({call.call, call.ranks, call.choice}, calls_.size());
  if (is_new) calls_.push_back({call.call, call.ranks, call.choice, 0});
  ++calls_[place->second].repeats;
  add_run(calls_[place->second].run, call.run);
  packets_done_ += packets;
  report(0);
}

void PacketRunner::report(double more_packets) const {
  // A job among neighbours may need more passes than were noted.
  const double done = std::min(packets_done_ + more_packets, total_.packets);
  if (progress_) progress_(static_cast<size_t>(done), static_cast<size_t>(total_.packets));
}

PacketRunner::Key PacketRunner::key_of(const KernelPlan& plan) {
  return {plan.link_loads()->signature, plan.chunking.rounds, plan.chunking.slices, plan.chunking.slice};
}

std::optional<Duration> PacketRunner::time_alone(const KernelPlan& plan, const Shortcuts& shortcuts) {
  const Key key = key_of(plan);
  if (!has_begun()) {
    if (noted_.insert(key).second) note(ShortenedCall(plan, options_, shortcuts).effort());
    return std::nullopt;
  }
  if (!runs_.contains(key)) {
    const ShortenedCall shortened(plan, options_, shortcuts);
    const double packets = shortened.effort().packets;
    const double done_after = packets_done_ + packets;
    ShortenedCall::Outcome outcome = shortened.play([&](const PacketWork& work, double share) {
      const double own = std::min(packets * share, done_after - packets_done_);
      PacketRun run = play(packet_schedule(plan.hardware, options_, {&work, 1}), own);
      packets_done_ += own;
      return run;
    });
    packets_done_ = done_after;
    runs_[key] = std::move(outcome.run);
    if (outcome.is_one_sample) {
      warnings_.insert({Warning::Code::kApproximated,
                        "of rails or other parts of a collective that are alike, one was played, and its marks and "
                        "drops stand for those of all; --set shortcuts.fold=false plays each with its own luck"});
    }
  }

  const PacketCall call{plan.call, plan.comm().ranks(), plan.choice, plan.repeats, runs_[key]};
  const auto identity = [](const PacketCall& of) {
    return std::tuple(of.call.op, of.call.size, of.ranks, of.choice, of.repeats, of.run.time);
  };
  if (std::ranges::none_of(calls_, [&](const PacketCall& known) { return identity(known) == identity(call); }))
    calls_.push_back(call);
  return call.run.time;
}

std::optional<Bottleneck::Kind> PacketRunner::congestion(const KernelPlan& plan) const {
  const auto found = runs_.find(key_of(plan));
  if (found == runs_.end()) return {};
  const std::map<std::string, double>& figures = found->second.figures;
  if (figures.at("retransmissions") > 0) return Bottleneck::Kind::kLossRecovery;
  if (figures.at("cnps") > 0) return Bottleneck::Kind::kDcqcn;
  if (figures.at("pauses") > 0) return Bottleneck::Kind::kPfcPauses;
  return {};
}

PacketRun PacketRunner::play(const PacketSchedule& schedule, double packets) const {
  PacketReport lines;
  const int status = run_program(program_, schedule.text, [&](const std::string& line) {
    if (lines.read(line) == "progress") report(lines.figure("progress") * packets);
  });
  if (status != 0 || !lines.has("time")) lines.fail(status);
  return lines.run(schedule.link_names);
}

}  // namespace gradwire
