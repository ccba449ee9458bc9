#include <sys/prctl.h>

#include <csignal>
#include <iostream>

#include "models/packet/replay.h"

namespace gradwire::packet {
namespace {

void flush_output() {
  if (!(std::cout << std::flush)) throw std::runtime_error("nobody reads the output");
}

void print_report(Replay& replay, size_t call) {
  const auto print = [](const char* name, auto value) { std::cout << name << ' ' << value << '\n'; };
  const Counters counters = replay.take_counters(call);
  print("packets", counters.packets);
  print("retransmissions", counters.retransmissions);
  print("timeouts", counters.timeouts);
  print("drops", counters.drops);
  print("losses", counters.losses);
  print("pauses", counters.pauses);
  print("paused", in_seconds(counters.paused));
  print("marks", counters.marks);
  print("cnps", counters.cnps);
  print("sums", counters.sums);
  print("wrong_sums", counters.wrong_sums);
  print("deepest_link", counters.deepest_link);
  print("max_queue", counters.max_queue);
  print("mean_queue", replay.fabric().mean_queue(counters.deepest_link));
}

[[noreturn]] void throw_deadlock(const Replay& replay) {
  throw std::runtime_error("deadlock: " + std::to_string(replay.workers_left()) +
                           " workers wait for each other, or for links that PFC has paused in a cycle");
}

void play_one_call(const Schedule& schedule) {
  if (schedule.calls.size() > 1) throw std::invalid_argument("several calls need \"commands\" to start them");
  double shown = 0;
  const auto show = [&shown](double share) {
    if (share < shown + 0.002) return;
    shown = share;
    std::cout << "progress " << share << '\n';
    flush_output();
  };
  Replay replay(schedule, {show, [](size_t /*call*/) { Clock::stop(); }});
  Clock::after(0, [&replay] { replay.start(0); });
  if (!Clock::run()) throw_deadlock(replay);
  print_report(replay, 0);
  std::cout << "time " << in_seconds(Clock::now()) << '\n';
}

// Starts calls when it is told to, and plays up to a given time or until one ends.
void obey_commands(const Schedule& schedule, std::istream& in) {
  std::optional<size_t> ended;
  const auto end = [&ended](size_t call) {
    ended = call;
    Clock::stop();
  };
  Replay replay(schedule, {[](double /*share*/) {}, end});
  const auto time_given = [&in] {
    Picoseconds time = 0;
    if (!(in >> time) || time < Clock::now()) throw std::invalid_argument("a command needs a time that has not passed");
    return time;
  };
  Picoseconds limit = 0;
  for (std::string command; in >> command;) {
    if (size_t call = 0; command == "start" && in >> call && call < schedule.calls.size()) {
      Clock::at(time_given(), [&replay, call] { replay.start(call); });
      continue;
    }
    if (command != "until") throw std::invalid_argument("expected \"start CALL TIME\" or \"until TIME\"");
    limit = time_given();
    Clock::at(limit, [&limit] {
      if (Clock::now() >= limit) Clock::stop();
    });
    Clock::run();
    if (ended) {
      print_report(replay, *ended);
      std::cout << "ended " << *std::exchange(ended, {}) << '\n';
    }
    const std::optional<Picoseconds> next = Clock::next_event();
    if (!next && replay.workers_left() > 0) throw_deadlock(replay);
    std::cout << "next " << next.value_or(Clock::now()) << "\nnow " << Clock::now() << '\n';
    flush_output();
  }
}

void play_schedule(std::istream& in) {
  const Schedule schedule = read_schedule(in);
  std::cout.precision(15);
  schedule.awaits_commands ? obey_commands(schedule, in) : play_one_call(schedule);
}

}  // namespace
}  // namespace gradwire::packet

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    std::cerr << "usage: gradwire-packet < SCHEDULE\n"
                 "Plays collectives packet by packet, for gradwire's `engine: packet`; see docs/packet.md.\n"
                 "This program links ns-3 and is under the GNU General Public License, version 2.\n";
    return 2;
  }
  // However gradwire ends, this must not run on for hours.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::ios::sync_with_stdio(false);
  try {
    gradwire::packet::play_schedule(std::cin);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "gradwire-packet: " << error.what() << '\n';
    return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
}
