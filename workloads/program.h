#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "models/collective.h"
#include "sim/task_graph.h"

namespace gradwire {

// Kernels that take this long on a healthy GPU that has nothing else to do. Collectives that overlap them hold SMs.
struct Compute {
  Duration time;
};

// It starts when every rank of the group has reached it. The k-th collective of each member's program on that group
// is the same one, whatever its stream, and a group runs one at a time.
struct Collective {
  int group_slot = 0;  // Index into Rank::groups.
  Call call;
  int repeats = 1;        // Calls back to back, so that a pass over many like layers is one step.
  bool holds_sms = true;  // False where copy engines move the data.
};

// Between the GPU and its host's memory, over PCIe.
struct HostCopy {
  Bytes size;
  bool to_host = true;
};

// A time from a trace. It already includes whatever ran beside it, so it shares nothing.
struct Recorded {
  Duration time;
  bool is_compute = true;  // A slow GPU lengthens it.
};

struct Step {
  enum class Phase : uint8_t { kOther, kForward, kBackward, kWeightGradients };
  using Work = std::variant<Compute, Collective, HostCopy, Recorded>;

  Work work;
  int stream = 0;          // The steps of a stream run in program order.
  int part = 0;            // Index into Job::parts.
  std::vector<int> after;  // Earlier steps of this program that it also waits for.
  std::string label;       // For timelines and errors.
  Phase phase = Phase::kOther;
};

// What a program asks of one of its group slots.
struct SlotUse {
  std::vector<Call> calls;     // Distinct.
  std::vector<double> counts;  // How often it makes each.
};

// What a simulation needs of a Step, in a seventh of the space. It reads millions, and would otherwise wait for memory.
struct Operation {
  enum class Kind : uint8_t {
    kCompute,
    kCollective,
    kCollectiveOffSms,
    kToHost,
    kFromHost,
    kRecordedCompute,
    kRecorded,
  };

  int64_t amount = 0;  // Picoseconds, a copy's bytes, or a collective's repeats.
  int call = 0;        // Index into its slot's calls.
  uint16_t part = 0;
  Kind kind = Kind::kCompute;
  bool is_on_main_stream = false;
};

// A rank's steps, kept in the form in which they are simulated.
class Program {
 public:
  Program() = default;
  explicit Program(const std::vector<Step>& steps);

  void reserve(size_t steps);
  // For the steps that follow.
  void set_label(std::string label, Step::Phase phase);
  // Returns the step's index. The arguments are those of a Step.
  int add(const Step::Work& work, int stream, int part, std::span<const int> after);
  void scale_calls(int slot, double factor);

  size_t size() const { return operations_.size(); }
  const std::vector<Operation>& operations() const { return operations_; }
  const std::vector<SlotUse>& slots() const { return slots_; }
  const Script& script() const { return script_; }
  double bytes_copied(bool to_host) const { return to_host ? bytes_to_host_ : bytes_from_host_; }
  // Written out, which is slow. Each step's `after` has all that it waits for, even on its own stream.
  std::vector<Step> steps() const;

 private:
  struct Label {
    int first_step;
    std::string text;
    Step::Phase phase;
  };

  struct Encoder;

  Step::Work work_of(int step) const;

  std::vector<Operation> operations_;
  std::vector<int> streams_;
  std::vector<Label> labels_;
  std::vector<SlotUse> slots_;
  Script script_;
  double bytes_to_host_ = 0;
  double bytes_from_host_ = 0;
};

}  // namespace gradwire
