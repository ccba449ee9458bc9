#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/json.h"

namespace gradwire {

// A scenario at every combination of the values of some of its keys. The last key changes fastest.
//
// A point gives one row for a training run, one for each size of a collective, one for each of several jobs, or one
// with its error.
class Sweep {
 public:
  // `grid` is an object of dotted keys, each with a list of values. `extra_columns` are dotted keys of the result.
  Sweep(const Json& scenario, const Json& grid, const std::vector<std::string>& extra_columns);

  size_t size() const { return size_; }
  // The varied keys, the workload's figures, the extra columns, "warnings", "error" and "id".
  const std::vector<std::string>& columns() const { return columns_; }
  const std::vector<std::string>& extra_columns() const { return extra_columns_; }

  // The point's value for each varied key.
  Json settings(size_t point) const;
  // Changes with all that the point's rows depend on, named files, built-in data and the models' code included, but not
  // with the point's place in the grid.
  uint64_t fingerprint(size_t point) const;
  // All that run_sweep_task needs, so that another process can call it.
  Json task(size_t point) const;

 private:
  struct Axis {
    std::string key;
    std::vector<uint64_t> value_hashes;
    size_t stride = 1;

    size_t index_at(size_t point) const { return point / stride % value_hashes.size(); }
  };

  void add_axis(const std::string& key, const Json& values);

  std::shared_ptr<const Json> scenario_;
  std::shared_ptr<const Json> grid_;
  std::vector<std::string> extra_columns_;
  std::vector<std::string> columns_;
  std::vector<Axis> axes_;
  std::string workload_;
  size_t size_ = 1;
  uint64_t common_hash_ = 0;
};

// The task's rows. It uses one thread, and a failure is a row like any other.
Json run_sweep_task(const Json& task);
// The row of a task that came to no end, as when its worker died. Unlike an error, that is worth another try.
Json lost_sweep_task(const Json& task, const std::string& reason);

// A row's "id": the point's fingerprint, and then "2/3" for the second of its three rows, "error" or "lost".
struct SweepRowId {
  enum class Outcome { kDone, kError, kLost };

  uint64_t fingerprint = 0;
  Outcome outcome = Outcome::kDone;
  size_t row = 1;
  size_t rows = 1;

  std::string text() const;
  static std::optional<SweepRowId> parse(const std::string& text);
};

}  // namespace gradwire
