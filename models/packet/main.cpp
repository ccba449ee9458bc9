#include <sys/prctl.h>

#include <csignal>
#include <iostream>

#include "models/packet/replay.h"

namespace gradwire::packet {
namespace {

void print_report(Picoseconds time, const World& world) {
  const auto print = [](const char* name, auto value) { std::cout << name << ' ' << value << '\n'; };
  const Counters& counters = world.counters;
  const Fabric::Queue queue = world.fabric.deepest_queue();
  std::cout.precision(15);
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
  print("deepest_link", queue.link);
  print("max_queue", queue.most_bytes);
  print("mean_queue", queue.mean_bytes);
  print("time", in_seconds(time));
}

void play_schedule(std::istream& in) {
  const Schedule schedule = read_schedule(in);
  const Clock clock;
  World world(schedule);
  double shown = 0;
  Replay replay(world, [&shown](double share) {
    if (share < shown + 0.002) return;
    shown = share;
    if (!(std::cout << "progress " << share << '\n' << std::flush)) throw std::runtime_error("nobody reads the output");
  });
  print_report(replay.run(), world);
}

}  // namespace
}  // namespace gradwire::packet

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    std::cerr << "usage: gradwire-packet < SCHEDULE\n"
                 "Plays a collective packet by packet, for gradwire's `engine: packet`; see docs/packet.md.\n"
                 "This program links ns-3 and is under the GNU General Public License, version 2.\n";
    return 2;
  }
  // However gradwire ends, this must not run on for hours.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    gradwire::packet::play_schedule(std::cin);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "gradwire-packet: " << error.what() << '\n';
    return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
}
