#include "models/packet/clock.h"

#include <ns3/simulator.h>

#include <cmath>
#include <stdexcept>

namespace gradwire::packet {
namespace {

constexpr Picoseconds kLatestTime = Picoseconds{1} << 61;
constexpr const char* kTooLate = "the simulated time passed 26 days";

class ActionEvent : public ns3::EventImpl {
 public:
  explicit ActionEvent(Action action) : action_(std::move(action)) {}

 private:
  void Notify() override { action_(); }

  Action action_;
};

}  // namespace

Picoseconds from_seconds(double seconds) {
  if (seconds > in_seconds(kLatestTime)) throw std::runtime_error(kTooLate);
  return std::llround(seconds * 1e12);
}

Clock::Clock() {
  ns3::Time::SetResolution(ns3::Time::PS);
  ns3::Simulator::SetScheduler(ns3::ObjectFactory("ns3::PriorityQueueScheduler"));
}

Clock::~Clock() { ns3::Simulator::Destroy(); }

Picoseconds Clock::now() { return ns3::Simulator::Now().GetTimeStep(); }

void Clock::after(Picoseconds delay, Action action) {
  if (delay > kLatestTime - now()) throw std::runtime_error(kTooLate);
  ns3::Simulator::Schedule(ns3::TimeStep(delay), ns3::Ptr<ns3::EventImpl>(new ActionEvent(std::move(action)), false));
}

void Clock::run() { ns3::Simulator::Run(); }
void Clock::stop() { ns3::Simulator::Stop(); }

void Timer::start(Picoseconds delay) {
  deadline_ = Clock::now() + delay;
  is_running_ = true;
  if (has_event_) return;
  has_event_ = true;
  Clock::after(delay, [this] { check(); });
}

void Timer::check() {
  has_event_ = false;
  if (!is_running_) return;
  if (Clock::now() < deadline_) return start(deadline_ - Clock::now());
  is_running_ = false;
  expired_();
}

}  // namespace gradwire::packet
