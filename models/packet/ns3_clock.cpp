#include "models/packet/ns3_clock.h"

#include <ns3/simulator-impl.h>
#include <ns3/simulator.h>

#include "models/packet/clock.h"

namespace gradwire::packet {
namespace {

// An event that has run is marked as cancelled, which is all that ns-3 needs to know of it.
class Ns3Clock : public ns3::SimulatorImpl {
 public:
  ns3::EventId Schedule(const ns3::Time& delay, ns3::EventImpl* event) override {
    const ns3::Ptr<ns3::EventImpl> held(event, false);
    Clock::after(delay.GetTimeStep(), [this, held] {
      running_ = ns3::PeekPointer(held);
      held->Invoke();
      held->Cancel();
      running_ = nullptr;
    });
    return {held, static_cast<uint64_t>(Clock::now() + delay.GetTimeStep()), 0, ns3::EventId::UID::VALID};
  }
  void ScheduleWithContext(uint32_t /*context*/, const ns3::Time& delay, ns3::EventImpl* event) override {
    Schedule(delay, event);
  }
  ns3::EventId ScheduleNow(ns3::EventImpl* event) override { return Schedule(ns3::Time(), event); }
  ns3::EventId ScheduleDestroy(ns3::EventImpl* event) override {
    event->Unref();
    return {};
  }
  bool IsExpired(const ns3::EventId& id) const override {
    ns3::EventImpl* const event = id.PeekEventImpl();
    return event == nullptr || event == running_ || event->IsCancelled();
  }
  void Cancel(const ns3::EventId& id) override {
    if (!IsExpired(id)) id.PeekEventImpl()->Cancel();
  }
  void Remove(const ns3::EventId& id) override { Cancel(id); }
  ns3::Time Now() const override { return ns3::TimeStep(Clock::now()); }
  ns3::Time GetDelayLeft(const ns3::EventId& id) const override {
    return ns3::TimeStep(IsExpired(id) ? 0 : id.GetTs() - Clock::now());
  }
  ns3::Time GetMaximumSimulationTime() const override { return ns3::TimeStep(kLatestTime); }

  // The rest is for whoever drives the loop, which ns-3 does not.
  void Run() override {}
  void Stop() override {}
  void Stop(const ns3::Time& /*delay*/) override {}
  void Destroy() override {}
  void SetScheduler(ns3::ObjectFactory /*factory*/) override {}  // NOLINT(performance-unnecessary-value-param)
  bool IsFinished() const override { return false; }
  uint32_t GetSystemId() const override { return 0; }
  uint32_t GetContext() const override { return 0; }
  uint64_t GetEventCount() const override { return 0; }

 private:
  const ns3::EventImpl* running_ = nullptr;
};

}  // namespace

void run_ns3_on_clock() {
  [[maybe_unused]] static const bool is_done = [] {
    ns3::Time::SetResolution(ns3::Time::PS);
    ns3::Simulator::SetImplementation(ns3::CreateObject<Ns3Clock>());
    // Until this is called, ns-3 keeps a set of every Time, in case the resolution changes.
    ns3::Simulator::Run();
    return true;
  }();
}

}  // namespace gradwire::packet
