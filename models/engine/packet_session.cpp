#include "models/engine/packet_session.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace gradwire {
namespace {

// Of the look-ahead, and so of any call's start-up.
constexpr Duration kLeastLookahead{1'000'000};

}  // namespace

size_t PacketSession::add(const KernelPlan& plan, int traffic_class) {
  work_.push_back({.wiring = plan.wiring(), .chunking = plan.chunking, .traffic_class = traffic_class});
  calls_.push_back({.identity = {plan.call, plan.comm().ranks(), plan.choice},
                    .effort = packet_effort(hardware_, work_.back()),
                    .start_up = std::max(plan.start_up, kLeastLookahead)});
  return calls_.size() - 1;
}

void PacketSession::open() {
  PacketSchedule schedule = packet_schedule(hardware_, packets_.options(), std::exchange(work_, {}));
  link_names_ = std::move(schedule.link_names);
  commands_ = std::move(schedule.text) + "commands\n";
  lookahead_ = std::ranges::min(calls_, {}, &PlayedCall::start_up).start_up;
  program_ = std::make_unique<Conversation>(packets_.program());
}

void PacketSession::start(size_t call, int repeats, const Wakeup& done) {
  if (repeats == 0) return simulation_.after({}, done);
  if (!program_) open();
  calls_[call].repeats_left = repeats;
  calls_[call].done = done;
  ++running_;
  launch(call);
  wake_at(reached_);
}

void PacketSession::launch(size_t call) {
  calls_[call].launched = simulation_.now();
  commands_ += fmt::format("start {} {}\n", call, (simulation_.now() + calls_[call].start_up).count());
}

void PacketSession::wake_at(Duration time) {
  simulation_.after(std::max(Duration(), time - simulation_.now()), {this, ++latest_wakeup_});
}

void PacketSession::wake(uint32_t tag) {
  if (tag != latest_wakeup_) return;
  if (report_.has("ended")) end_call();
  if (running_ > 0) run_ahead();
}

void PacketSession::end_call() {
  const PacketReport report = std::exchange(report_, {});
  const auto number = static_cast<size_t>(report.figure("ended"));
  PlayedCall& call = calls_[number];
  call.identity.run = report.run(link_names_);
  call.identity.run.time = simulation_.now() - call.launched;
  packets_.record(call.identity, call.effort.packets);
  if (--call.repeats_left > 0) return launch(number);
  --running_;
  simulation_.after({}, call.done);
}

void PacketSession::run_ahead() {
  program_->say(std::exchange(commands_, {}) + fmt::format("until {}\n", (simulation_.now() + lookahead_).count()));
  for (std::string name; name != "now";) {
    const std::optional<std::string> line = program_->listen();
    if (!line) report_.fail(program_->status());
    name = report_.read(*line);
  }
  reached_ = Duration(checked_round(report_.figure("now")));
  // While all wait for a timeout, there is nothing to ask until shortly before it.
  const Duration next_event(checked_round(report_.figure("next")));
  wake_at(report_.has("ended") ? reached_ : std::max(reached_, next_event - lookahead_));
}

}  // namespace gradwire
