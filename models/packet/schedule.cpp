#include "models/packet/schedule.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <sstream>
#include <stdexcept>

namespace gradwire::packet {
namespace {

constexpr double kEndless = std::numeric_limits<double>::infinity();
constexpr double kLargestCount = 0x1p53;
constexpr std::string_view kBlanks = " \t\r";

// The words of a line, which must outlive this, checked as they are taken.
class Record {
 public:
  explicit Record(const std::string& line) : rest_(std::string_view(line).substr(0, line.find('#'))) {}

  // Empty at the end.
  std::string word() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kBlanks), rest_.size()));
    const std::string_view next = rest_.substr(0, rest_.find_first_of(kBlanks));
    rest_.remove_prefix(next.size());
    return std::string(next);
  }
  double number(double low, double high) {
    const std::string text = word();
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    const bool is_within = value >= low && value <= high;
    if (!text.empty() && *end == '\0' && is_within) return value;
    std::ostringstream message;
    message << "expected a number from " << low << " to " << high << ", not \"" << text << '"';
    throw std::invalid_argument(message.str());
  }
  int64_t integer(double low, double high = kLargestCount) { return static_cast<int64_t>(number(low, high)); }
  double rate() { return number(1e-3, kEndless); }
  Picoseconds time() { return from_seconds(number(0, 1e3)); }
  size_t index(size_t count) { return integer(0, static_cast<double>(count) - 1); }

  std::vector<size_t> indexes(size_t count) {
    std::vector<size_t> list;
    for (int64_t left = integer(0); left > 0; --left) list.push_back(index(count));
    return list;
  }
  Schedule::Leg leg(const Schedule& schedule) {
    Schedule::Leg parsed{rate(), {}};
    for (int64_t left = integer(0); left > 0; --left)
      parsed.uses.push_back({index(schedule.bus_rates.size()), number(0, 1e9)});
    return parsed;
  }
  const Route& route(Schedule& schedule) {
    Route links = indexes(schedule.links.size());
    if (links.empty()) throw std::invalid_argument("a route needs at least one link");
    return *schedule.routes.insert(std::move(links)).first;
  }

 private:
  std::string_view rest_;
};

template <class Item>
Item& latest(std::vector<Item>& items, const std::string& kind) {
  if (items.empty()) throw std::invalid_argument("this record must follow a " + kind);
  return items.back();
}

// Braces evaluate from left to right, so each record is read in the order of its members.
void read_record(const std::string& kind, Record& record, Schedule& schedule) {
  if (kind == "set") {
    const std::string name = record.word();
    schedule.settings[name] = record.number(0, kEndless);
  } else if (kind == "bus") {
    schedule.bus_rates.push_back(record.rate());
  } else if (kind == "switch") {
    schedule.switch_buffers.push_back(record.number(0, kEndless));
  } else if (kind == "link") {
    schedule.links.push_back(
        {record.rate(), record.time(), record.integer(-1, static_cast<double>(schedule.switch_buffers.size()) - 1)});
  } else if (kind == "connection") {
    schedule.connections.push_back({static_cast<int>(record.integer(1, 1024)), record.time(), record.time(),
                                    record.integer(0, 1) == 1, record.leg(schedule), record.leg(schedule)});
  } else if (kind == "wire") {
    latest(schedule.connections, "connection").wire = {record.word(), record.integer(0), record.time(),
                                                       record.leg(schedule), record.leg(schedule)};
  } else if (kind == "flow") {
    Schedule::Wire& wire = latest(schedule.connections, "connection").wire;
    wire.flows.push_back({record.rate(), record.route(schedule), record.route(schedule),
                          wire.protocol == "switchml" ? record.index(schedule.pools.size()) : 0});
  } else if (kind == "copies") {
    latest(schedule.connections, "connection").wire.copies = record.integer(1, 1e9);
  } else if (kind == "call") {
    schedule.calls.push_back({schedule.workers.size(), record.index(schedule.class_weights.size())});
  } else if (kind == "class") {
    schedule.class_weights.push_back(record.number(1e-9, 1e9));
  } else if (kind == "commands") {
    schedule.awaits_commands = true;
  } else if (kind == "pool") {
    const int64_t parent = record.integer(-1, static_cast<double>(schedule.pools.size()) - 1);
    schedule.pools.push_back(parent < 0 ? Schedule::Pool{parent}
                                        : Schedule::Pool{parent, record.route(schedule), record.route(schedule)});
  } else if (kind == "worker") {
    schedule.workers.push_back({record.integer(1), record.rate(), record.time()});
  } else if (kind == "sweep") {
    latest(schedule.connections, "connection").sweep = record.time();
  } else if (kind == "pace") {
    latest(schedule.workers, "worker").pace = {record.rate(), record.time()};
  } else if (kind == "stage") {
    const size_t connections = schedule.connections.size();
    latest(schedule.workers, "worker")
        .stages.push_back({record.integer(1), record.number(0, kLargestCount), record.indexes(connections),
                           record.indexes(connections)});
  } else if (!kind.empty()) {
    throw std::invalid_argument("unknown record \"" + kind + '"');
  }
  if (!record.word().empty()) throw std::invalid_argument("too many values");
}

}  // namespace

double Schedule::number(const std::string& name) const {
  const auto found = settings.find(name);
  if (found == settings.end()) throw std::invalid_argument("the schedule lacks \"set " + name + " VALUE\"");
  return found->second;
}

int64_t Schedule::integer(const std::string& name, int64_t least) const {
  const auto value = static_cast<int64_t>(std::min(number(name), kLargestCount));
  if (value < least) throw std::invalid_argument(name + " must be at least " + std::to_string(least));
  return value;
}

Schedule read_schedule(std::istream& in) {
  std::string line;
  if (!std::getline(in, line) || line != "gradwire-packet 1") {
    throw std::invalid_argument("line 1: expected \"gradwire-packet 1\"; use the gradwire that this was built with");
  }
  Schedule schedule;
  for (size_t number = 2; !schedule.awaits_commands && std::getline(in, line); ++number) {
    try {
      Record record(line);
      read_record(record.word(), record, schedule);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument("line " + std::to_string(number) + ": " + error.what());
    }
  }
  if (schedule.calls.empty()) schedule.calls.emplace_back();
  if (schedule.calls.front().first_worker > 0) throw std::invalid_argument("a worker comes before the first call");
  for (const Schedule::Worker& worker : schedule.workers) {
    if (worker.stages.empty()) throw std::invalid_argument("every worker needs a stage");
  }
  for (const Schedule::Connection& connection : schedule.connections) {
    if (connection.wire.protocol.empty() != connection.wire.flows.empty())
      throw std::invalid_argument("every wire needs a flow, and every flow a wire");
  }
  return schedule;
}

}  // namespace gradwire::packet
