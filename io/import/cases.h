#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "io/fields.h"
#include "models/gpu/kernels.h"

namespace gradwire {

enum class CaseKind { kCollectives, kSockets, kTraining, kPytorch, kKernels };
// How far a measurement can be trusted.
enum class Grade { kCore, kRough, kFaulty };

Names names_of(CaseKind);
Names names_of(Grade);

// A scenario, and what was measured when it really ran: a collective at several sizes, a training step, or kernels.
struct Case {
  struct MemoryBound {
    double moved_bytes = 0;
  };
  struct GroupedGemm {
    Gemm shape;
  };
  // A GEMM, with the cast of its 16-bit input.
  struct CastGemm {
    Gemm shape;
  };
  struct Attention {
    AttentionShape shape;
    AttentionKernel kernel = AttentionKernel::kFlash3;
    bool is_backward = false;
  };
  using Kernel = std::variant<Gemm, MemoryBound, GroupedGemm, CastGemm, Attention>;

  std::string id;
  CaseKind kind = CaseKind::kCollectives;
  std::string source;  // Cases of one source share their mistakes, so together they count once.
  // As written, since it may not be valid, and since a fit reads it again with other constants.
  std::shared_ptr<const Json> scenario;
  std::vector<double> sizes;     // A collective's, in bytes. They replace the scenario's.
  std::vector<Kernel> kernels;   // All of one type, on the GPU of the scenario's cluster.
  std::vector<double> times;     // Seconds for each size or kernel, or for a training step if that was timed.
  Load load = Load::kSustained;  // Under which the kernels were timed.
  std::string gpu_name;          // As the driver gave it, if the case says.
  std::optional<bool> fits;
  std::optional<double> peak_memory_bytes;

  bool is_collective() const { return !sizes.empty(); }
  bool is_training() const { return sizes.empty() && kernels.empty(); }
};

struct CaseFilter {
  std::vector<CaseKind> kinds;  // Empty for all.
  Grade grade = Grade::kCore;
  std::string match;  // Text that the case's JSON must hold.

  bool wants(CaseKind kind) const;
};

// One case a line. A line {"common": {...}} gives what the lines after it share. Without `kind`, each case's
// workload decides it. A line with `gpu` and `time_us` is one kernel, and like ones in a row make a case.
std::vector<Case> parse_cases(std::string_view text, const std::string& origin, const CaseFilter& filter,
                              std::optional<CaseKind> kind = {});
// The same from a file, which must hold some JSON.
std::vector<Case> read_cases(const std::string& path, const CaseFilter& filter);

}  // namespace gradwire
