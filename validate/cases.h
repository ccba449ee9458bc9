#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "scenario/fields.h"
#include "studies/parallel.h"

namespace gradwire {

struct Prediction;

// A scenario, and what was measured when it really ran.
struct Case {
  std::string id;
  std::string kind;    // One of case_kinds(), or "kernels".
  std::string source;  // Cases of one source share their mistakes, so together they count once.
  std::shared_ptr<const Json> scenario;
  std::vector<double> sizes;  // A collective's, in bytes. They replace the scenario's.
  std::vector<double> times;  // Seconds for each size, or for a training step if that was timed.
  std::optional<bool> fits;
  std::optional<double> peak_memory_bytes;
  // For kernels, which no scenario describes: it takes the place of `simulate`, and `sizes` numbers them.
  std::function<Prediction(const Case&, const Json& scenario)> model;

  bool is_collective() const { return !sizes.empty() && !model; }
  bool is_training() const { return sizes.empty(); }
};

struct Prediction {
  std::vector<double> times;
  std::vector<std::string> methods;  // "Ring LL", for each size.
  int nodes = 0;
  bool fits = true;
  double peak_memory_bytes = 0;
  std::optional<Range> step_range;
  std::vector<std::string> constants;  // Those that the simulation read.
  std::string failure;                 // If it did not run, why.
};

struct SizeBand {
  const char* name;
  double below;  // Bytes.
  double noise;  // About how far apart two runs on the same kind of machine are, as a share of their time.
};
inline constexpr std::array kSizeBands{SizeBand{"small", 0x1p20, 0.15}, SizeBand{"medium", 0x1p26, 0.12},
                                       SizeBand{"large", 0x1p63, 0.04}};
size_t band_of(double bytes);

// "collectives", "sockets", "training": the order in which their constants are fitted.
const Names& case_kinds();

struct CaseFilter {
  std::string file;  // Empty for the cases that are built in.
  Names kinds;       // Empty for all.
  std::string grade = "core";
  std::string match;  // Text that the case's JSON must hold.
};
// Reads the keys `file`, `kind`, `grade` and `match`.
CaseFilter read_case_filter(Fields& request);
// Throws InputError if none is left.
std::vector<Case> load_cases(const CaseFilter& filter);
// One case a line. A line {"common": {...}} gives what the lines after it share. `kind` may be empty.
std::vector<Case> parse_cases(std::string_view text, const std::string& origin, const std::string& kind,
                              const CaseFilter& filter);

// The case with only those of its sizes whose indexes are listed.
Case with_sizes(const Case& whole, const std::vector<size_t>& indexes);
// At most `per_band` sizes from each band, evenly spread.
Case thinned(const Case& whole, size_t per_band);
// At most `most` indexes below `count`, evenly spread.
std::vector<size_t> spread_indexes(size_t count, size_t most);

// Simulates a case with `changes` merged into its scenario. Throws as simulate does.
Prediction predict(const Case& measured, const Json& changes);
// The same on every core, with each error noted as a failure.
std::vector<Prediction> predict_all(const std::vector<Case>& cases, const std::function<Json(const Case&)>& changes,
                                    const Workers& workers);

}  // namespace gradwire
